"""DuckDB over run folders: views for reading at any time, also while a run writes.

Every table is read in the shape that `SCHEMAS` gives: what an older folder lacks is empty or null.
"""

import tempfile
import uuid
from pathlib import Path
from typing import Any

import duckdb

from querymill.sinks.folder.catalog import DATABASE as NAME
from querymill.sinks.folder.catalog import read_catalog
from querymill.sinks.folder.engine import literal, open_duckdb, parquet, plain, union
from querymill.sinks.folder.schema import FORMAT_VERSION, SCHEMAS
from querymill.sinks.folder.segment import read_segment
from querymill.sinks.folder.snapshots import snapshots
from querymill.sinks.folder.standalone import build
from querymill.sinks.folder.survey import is_run_folder, survey
from querymill.stages.errors import UsageError, check_format, read_error
from querymill.stages.text import storable

__all__ = ["NAME", "add_tables", "build", "connect", "literal", "records", "select_parts"]


def connect(folder: Path, *, small: bool = False) -> duckdb.DuckDBPyConnection:
    """An in-memory database with every table of a run folder, a `results.duckdb` or a glob, as a view."""
    spill = Path(tempfile.gettempdir(), f"querymill-{uuid.uuid4().hex}")
    connection = open_duckdb(":memory:", temp_directory=str(spill))
    try:
        connection.execute("SET TimeZone = 'UTC'")
        if small:
            connection.execute("SET memory_limit = '256MB'; SET threads = 1")
        add_tables(connection, folder, "memory")
    except BaseException:
        connection.close()
        raise
    return connection


def add_tables(connection: duckdb.DuckDBPyConnection, folder: Path, catalog: str) -> None:
    """Make a folder's tables the views `catalog.queries` and so on. A glob's have the column `snapshot`."""
    try:
        several = snapshots(folder)
        sources = {name: _sources(connection, path) for name, path in (several or {"": folder}).items()}
        connection.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {catalog}")
        for table in SCHEMAS:
            selects = (
                union(
                    table, each.get(table, []), f", {literal(storable(name))} AS snapshot" if several else ""
                )
                for name, each in sources.items()
            )
            connection.execute(f"CREATE VIEW {catalog}.{table} AS {' UNION ALL '.join(selects)}")
    except (duckdb.Error, OSError) as error:
        raise read_error(folder, error) from None


def select_parts(folder: Path, table: str, paths: list[Path]) -> str:
    """A query for some of a table's parts, with each row's part number as the column `part`."""
    sources = parquet(folder, paths, mixed=read_catalog(folder).migrating, filename=True)
    return union(table, sources, ", filename[-16:-9]::INTEGER AS part")


def records(result: duckdb.DuckDBPyConnection) -> list[dict[str, Any]]:
    """The rows of the query just run, by column name."""
    names = [column[0] for column in result.description or ()]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


def _sources(connection: duckdb.DuckDBPyConnection, path: Path) -> dict[str, list[str]]:
    if path.is_file():
        return _stored(connection, path)
    if is_run_folder(path):
        return _parts_and_journal(connection, path)
    if (path / NAME).is_file():
        return _stored(connection, path / NAME)
    raise UsageError(f"{path}: not a run folder. Give the DIR of `querymill run -o DIR`.")


def _stored(connection: duckdb.DuckDBPyConnection, path: Path) -> dict[str, list[str]]:
    stored = f"stored_{path.stat().st_dev}_{path.stat().st_ino}"  # DuckDB attaches a file only once
    connection.execute(
        f"ATTACH IF NOT EXISTS {literal(str(plain(path)))} AS {stored} (READ_ONLY, TYPE duckdb)"
    )
    [(version,)] = connection.execute(f"SELECT format_version FROM {stored}.querymill").fetchall()
    check_format(path, version, FORMAT_VERSION)
    found = connection.execute(f"SELECT table_name FROM duckdb_tables() WHERE database_name = '{stored}'")
    return {table: [f"{stored}.{table}"] for (table,) in found.fetchall()}


def _parts_and_journal(connection: duckdb.DuckDBPyConnection, folder: Path) -> dict[str, list[str]]:
    """The parts, and the journal segments that a live or killed run has not yet rolled."""
    found = survey(folder)
    found.require_sound()
    paths = {table: found.paths(table) for table in SCHEMAS}
    sources = {table: parquet(folder, each, mixed=found.catalog.migrating) for table, each in paths.items()}
    for number in sorted(found.journal):
        data = found.journal.pop(number)
        for table, rows in read_segment(data, last=not found.journal).items():
            connection.register(name := f"journal_{uuid.uuid4().hex}", rows)
            sources[table].append(name)
    return sources
