"""`querymill.json`: the format version of a run folder, and the search options that its rows share."""

import json
from pathlib import Path
from typing import Any

from querymill.sinks.folder.files import replace_file
from querymill.sinks.folder.schema import FORMAT_VERSION
from querymill.stages.errors import DamageError, check_format, read_error

NAME = "querymill.json"


def read_manifest(folder: Path) -> dict[str, Any] | None:
    path = folder / NAME
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        check_format(folder, manifest["format"], FORMAT_VERSION)
        if not (isinstance(manifest["id"], str) and isinstance(manifest.get("options", {}), dict)):
            raise TypeError
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise read_error(path, error) from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise DamageError(
            f"{path}: is damaged. Restore it from a copy, or add --repair to `querymill run`."
        ) from None
    return manifest


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    text = json.dumps(manifest | {"format": FORMAT_VERSION}, indent=2)
    replace_file(folder / NAME, text.encode(), folder / "journal")
