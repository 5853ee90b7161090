"""`querymill.json`: the format version of a run folder, and the search options that its rows share."""

import json
import os
from pathlib import Path
from typing import Any

from querymill.sinks.folder.schema import FORMAT_VERSION
from querymill.stages.errors import StorageError, check_format

NAME = "querymill.json"


def read_manifest(folder: Path) -> dict[str, Any] | None:
    path = folder / NAME
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        check_format(folder, manifest["format"], FORMAT_VERSION)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise StorageError(f"{path}: cannot be read ({error}). Restore it from a copy.") from None
    return manifest


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    draft = folder / "journal" / NAME
    with draft.open("w", encoding="utf-8") as file:
        json.dump(manifest | {"format": FORMAT_VERSION}, file, indent=2)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(folder / NAME)
