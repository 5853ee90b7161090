"""`querymill.json`: the format version of a run folder, the options that its searches share, and its job."""

import json
from pathlib import Path
from typing import Any

from querymill.sinks.folder.files import replace_file
from querymill.sinks.folder.schema import FORMAT_VERSION
from querymill.stages.errors import DamageError, UsageError, check_format, read_error

NAME = "querymill.json"
_DAY = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"  # a snapshot's name


def latest_snapshot(folder: Path) -> Path:
    """The folder itself, unless it only holds snapshots."""
    if (folder / NAME).exists():
        return folder
    return max((manifest.parent for manifest in folder.glob(f"{_DAY}/{NAME}")), default=folder)


def not_a_run_folder(path: Path) -> UsageError:
    if (latest := latest_snapshot(path)) != path:
        return UsageError(
            f'{path}: holds snapshots. Name one, such as {latest}. `sql` and `report` take all: "{path}/*"'
        )
    return UsageError(f"{path}: not a run folder. Give the DIR of `querymill run -o DIR`.")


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
