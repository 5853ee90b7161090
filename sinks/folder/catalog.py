"""The two JSON files that describe a run folder.

The manifest, `querymill.json`, has its format and what it remembers between runs: search options, budget and
job. The catalog, `parts.json`, lists the parts and journal segments that should be there, with their
checksums, so that damage is noticed. It also has a spare copy of the manifest.
"""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from querymill.sinks.folder.files import replace_file
from querymill.sinks.folder.schema import FORMAT_VERSION
from querymill.stages.errors import DamageError, UsageError, check_format, read_error

MANIFEST = "querymill.json"
_DAY = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"  # a snapshot's name


def latest_snapshot(folder: Path) -> Path:
    """The folder itself, unless it only holds snapshots."""
    if (folder / MANIFEST).exists():
        return folder
    return max((manifest.parent for manifest in folder.glob(f"{_DAY}/{MANIFEST}")), default=folder)


def not_a_run_folder(path: Path) -> UsageError:
    if (latest := latest_snapshot(path)) != path:
        return UsageError(
            f'{path}: holds snapshots. Name one, such as {latest}. `sql` and `report` take all: "{path}/*"'
        )
    return UsageError(f"{path}: not a run folder. Give the DIR of `querymill run -o DIR`.")


def read_manifest(folder: Path) -> dict[str, Any] | None:
    path = folder / MANIFEST
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        check_format(folder, manifest["format"], FORMAT_VERSION)
        if not (isinstance(manifest["id"], str) and isinstance(manifest.get("options", {}), dict)):
            raise TypeError
        msgspec.convert(manifest.get("budget_usd"), float | None)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise read_error(path, error) from None
    except (msgspec.ValidationError, ValueError, LookupError, TypeError, RecursionError):
        raise DamageError(
            f"{path}: is damaged. Restore it from a copy, or add --repair to `querymill run`."
        ) from None
    return manifest


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    text = json.dumps(manifest | {"format": FORMAT_VERSION}, indent=2)
    replace_file(folder / MANIFEST, text.encode(), folder / "journal")


CATALOG = "parts.json"
DATABASE = "results.duckdb"
OLD_DATABASE = "journal/previous.duckdb"  # where it waits, once it is behind the parts, to be added to

_editing = threading.Lock()  # a run changes its folder from two threads


class Stamp(Struct, omit_defaults=True):
    """A file as it was written."""

    size: int
    crc: int
    mtime_ns: int = 0
    rows: int = 0
    spent_usd: dict[str, float] = {}  # in a part of `attempts`, by provider: the books outlive the part


class Built(Struct):
    """The latest `results.duckdb`, and for each table the checksums of the parts in it."""

    crc: int
    tables: dict[str, list[int]]


class Catalog(Struct, omit_defaults=True):
    """Parts are named as in "results/00000001.parquet"."""

    manifest: dict[str, Any]  # a spare copy
    parts: dict[str, Stamp]
    coming: dict[str, Stamp] = {}  # announced before they are put in place, so they may or may not be there
    converted: int = 0  # the last journal segment that has become parts
    open_segment: int | None = None  # the first that has not, if a run is live or was killed
    columns: int = 0  # the `schema.FINGERPRINT` of the release that wrote it
    migrating: bool = False  # some parts may still have older columns
    borrowed: bool = False  # the parts are links into another folder, where they were checked
    built: Built | None = None


def read_catalog(folder: Path) -> Catalog:
    try:
        return msgspec.json.decode((folder / CATALOG).read_bytes(), type=Catalog)
    except (FileNotFoundError, msgspec.DecodeError, UnicodeError):
        raise DamageError(
            f"{folder / CATALOG}: is missing or damaged. Run the same command with --repair."
        ) from None


def write_catalog(folder: Path, catalog: Catalog) -> None:
    replace_file(folder / CATALOG, msgspec.json.encode(catalog), folder / "journal")


@contextmanager
def editing(folder: Path) -> Iterator[Catalog]:
    """For the holder of the folder's lock. What the block changes is saved at its end, all or nothing."""
    with _editing:
        yield (catalog := read_catalog(folder))
        write_catalog(folder, catalog)


def withdraw_database(folder: Path) -> None:
    """Take `results.duckdb` from under its name, before it falls behind the parts."""
    with suppress(FileNotFoundError):
        (folder / DATABASE).replace(folder / OLD_DATABASE)
