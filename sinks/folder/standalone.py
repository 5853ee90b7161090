"""`results.duckdb`: written under another name, in little memory, by adding to the one before."""

import shutil
from pathlib import Path

import duckdb

from querymill.sinks.folder.catalog import (
    DATABASE,
    OLD_DATABASE,
    Built,
    editing,
    read_catalog,
    withdraw_database,
)
from querymill.sinks.folder.engine import open_duckdb, parquet, plain, union
from querymill.sinks.folder.files import checksum
from querymill.sinks.folder.parts import split_name
from querymill.sinks.folder.schema import FORMAT_VERSION, SCHEMAS

_MEMORY_LIMITS = ("96MB", "512MB", "4GB")  # single values of many megabytes need more


def build(folder: Path) -> None:
    """Bring `results.duckdb` level with the parts. A table is written again only if a part of it changed."""
    catalog, draft = read_catalog(folder), folder / "scratch" / DATABASE
    withdraw_database(folder)
    held = _take_over(folder / OLD_DATABASE, draft, catalog.built)
    names: dict[str, list[str]] = {table: [] for table in SCHEMAS}
    for name in sorted(catalog.parts):
        names[split_name(name)[0]].append(name)
    wanted = {table: [catalog.parts[name].crc for name in names[table]] for table in SCHEMAS}
    kept = {table: len(crcs) for table, crcs in held.items() if wanted.get(table, [])[: len(crcs)] == crcs}
    for limit in _MEMORY_LIMITS:
        try:
            _fill(folder, names, kept, limit)
            break
        except duckdb.Error as error:
            if limit == _MEMORY_LIMITS[-1] or not (kept or isinstance(error, duckdb.OutOfMemoryException)):
                raise OSError(f"{DATABASE} could not be built: {error}") from None
            kept = {}
            for leftover in draft.parent.glob(f"{DATABASE}*"):
                if leftover.is_file():
                    leftover.unlink()
    with editing(folder) as catalog:
        catalog.built = Built(checksum(draft), wanted)
    (folder / f"{DATABASE}.wal").unlink(missing_ok=True)
    draft.replace(folder / DATABASE)


def _take_over(old: Path, draft: Path, built: Built | None) -> dict[str, list[int]]:
    """Start from the earlier database if it is as it was built. Someone may have it open, so it is copied."""
    try:
        if built and checksum(old) == built.crc:
            shutil.copyfile(old, draft)
            return built.tables
    except OSError:
        pass  # it is gone, or there is no room for two
    finally:
        old.unlink(missing_ok=True)
    draft.unlink(missing_ok=True)
    return {}


def _fill(folder: Path, names: dict[str, list[str]], kept: dict[str, int], memory_limit: str) -> None:
    """`kept` gives, for the tables that stay, how many of their parts are in them already."""
    scratch = plain(folder) / "scratch"
    with open_duckdb(str(scratch / DATABASE), memory_limit=memory_limit, threads=1) as connection:
        for table in SCHEMAS:
            if table not in kept:
                connection.execute(f"CREATE OR REPLACE TABLE {table} AS {union(table, [])}")
            paths = [folder / name for name in names[table][kept.get(table, 0) :]]
            if paths:
                connection.execute(f"INSERT INTO {table} {union(table, parquet(folder, paths))}")
        connection.execute(f"CREATE OR REPLACE TABLE querymill AS SELECT {FORMAT_VERSION} AS format_version")
        connection.execute("CHECKPOINT")
