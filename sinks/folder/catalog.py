"""`parts.json`: which parts and journal segments a folder should have, and how to know each part."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from querymill.sinks.folder.files import replace_file
from querymill.stages.errors import DamageError

NAME = "parts.json"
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
        return msgspec.json.decode((folder / NAME).read_bytes(), type=Catalog)
    except (FileNotFoundError, msgspec.DecodeError, UnicodeError):
        raise DamageError(
            f"{folder / NAME}: is missing or damaged. Run the same command with --repair."
        ) from None


def write_catalog(folder: Path, catalog: Catalog) -> None:
    replace_file(folder / NAME, msgspec.json.encode(catalog), folder / "journal")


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
