"""`results.duckdb`: written under another name, in little memory, by adding to the one before."""

import shutil
import tempfile
from collections.abc import Iterator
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
from querymill.sinks.folder.database import is_odd, open_duckdb, parquet, union
from querymill.sinks.folder.files import checksum
from querymill.sinks.folder.parts import open_part, split_name
from querymill.sinks.folder.schema import FORMAT_VERSION, SCHEMAS
from querymill.sinks.views import store_views

_MEMORY_LIMITS = ("128MB", "512MB", "4GB")  # single values of many megabytes need more
_LOAD_BYTES = 20 * 2**20


def build_database(folder: Path) -> None:
    """Bring `results.duckdb` level with the parts. A table is written again only if a part of it changed."""
    withdraw_database(folder)
    finished = folder / "scratch" / DATABASE
    place = None if is_odd(folder.resolve()) else finished.parent  # DuckDB cannot write there, even by a link
    with tempfile.TemporaryDirectory(prefix="querymill-", dir=place) as temporary:
        tables = _write(folder, draft := Path(temporary, DATABASE))
        shutil.move(draft, finished)
    with editing(folder) as catalog:
        catalog.built = Built(checksum(finished), tables)
    (folder / f"{DATABASE}.wal").unlink(missing_ok=True)
    finished.replace(folder / DATABASE)


def _write(folder: Path, draft: Path) -> dict[str, list[int]]:
    """Return the checksums of the parts that each table now holds."""
    catalog = read_catalog(folder)
    held = _take_over(folder / OLD_DATABASE, draft, catalog.built)
    names: dict[str, list[str]] = {table: [] for table in SCHEMAS}
    for name in sorted(catalog.parts):
        names[split_name(name)[0]].append(name)
    wanted = {table: [catalog.parts[name].crc for name in names[table]] for table in SCHEMAS}
    kept = {table: len(crcs) for table, crcs in held.items() if wanted.get(table, [])[: len(crcs)] == crcs}
    for limit in _MEMORY_LIMITS:
        try:
            _fill(folder, draft, names, kept, limit)
            break
        except duckdb.Error as error:
            if limit == _MEMORY_LIMITS[-1] or not (kept or "memory" in str(error).lower()):
                raise OSError(f"{DATABASE} could not be built: {error}") from None
            kept = {}
            for leftover in draft.parent.glob(f"{DATABASE}*"):
                if leftover.is_file():
                    leftover.unlink()
    return wanted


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


def _fill(
    folder: Path, draft: Path, names: dict[str, list[str]], kept: dict[str, int], memory_limit: str
) -> None:
    """`kept` gives, for the tables that stay, how many of their parts are in them already."""
    with open_duckdb(
        str(draft.absolute()),
        memory_limit=memory_limit,
        threads=1,
        max_vacuum_tasks=0,
        checkpoint_threshold="1MB",
    ) as db:
        db.execute(f"CREATE OR REPLACE TABLE querymill AS SELECT {FORMAT_VERSION} AS format_version")
        for table in SCHEMAS:
            paths, held = [folder / name for name in names[table][kept.get(table, 0) :]], 0
            if table not in kept and not (kept and (held := _start_held(db, table, paths))):
                db.execute(f"CREATE OR REPLACE TABLE {table} AS {union(table, [])}")
            for sources, full in _loads(paths, held):
                db.execute(f"INSERT INTO {table} {union(table, sources)}")
                if full:  # DuckDB holds a group of rows in memory; this ends one, and none are merged later
                    db.execute("CHECKPOINT")
        store_views(db)
        db.execute("CHECKPOINT")


def _start_held(db: duckdb.DuckDBPyConnection, table: str, paths: list[Path]) -> int:
    """How many rows the table has, if they are the start of its one part, as when a list has grown."""
    if len(paths) != 1:
        return 0
    digest = f"""count(*), sum(hash(at_row, "{'", "'.join(SCHEMAS[table].names)}"))"""
    [held] = db.execute(f"SELECT {digest} FROM (SELECT *, rowid AS at_row FROM {table})").fetchall()
    [source] = parquet(paths)
    start = f"SELECT *, file_row_number AS at_row FROM {source} WHERE file_row_number < {held[0]}"
    return held[0] if db.execute(f"SELECT {digest} FROM ({start})").fetchall() == [held] else 0


def _loads(paths: list[Path], skip: int) -> Iterator[tuple[list[str], bool]]:
    """Sources for the parts' rows, about `_LOAD_BYTES` at a time, and whether each has as many.

    If there is one part, its first `skip` rows are left out.
    """
    waiting: list[Path] = []
    size = 0
    for path in paths:
        with open_part(path) as file:
            groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
        if len(groups) > 1 or skip:  # a table that is one long file
            start, end = skip, 0
            for group in groups:
                end += group.num_rows
                size += group.total_byte_size if end > skip else 0
                if size >= _LOAD_BYTES or group is groups[-1]:
                    [source] = parquet([path])
                    rows = f"{source} WHERE file_row_number >= {start} AND file_row_number < {end}"
                    yield [*parquet(waiting), rows], True
                    waiting, size, start = [], 0, end
        elif groups and groups[0].num_rows:
            waiting.append(path)
            if (size := size + groups[0].total_byte_size) >= _LOAD_BYTES:
                yield parquet(waiting), True
                waiting, size = [], 0
    if waiting:
        yield parquet(waiting), size > _LOAD_BYTES // 8
