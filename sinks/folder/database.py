"""DuckDB over run folders: views for reading at any time, also while a run writes.

Every table is read in the shape that `SCHEMAS` gives: what an older folder lacks is empty or null.
"""

import tempfile
import uuid
from collections import defaultdict
from pathlib import Path
from typing import Any

import duckdb

from querymill.sinks.folder.catalog import DATABASE as NAME
from querymill.sinks.folder.catalog import read_catalog
from querymill.sinks.folder.engine import literal, open_duckdb, parquet, plain, union
from querymill.sinks.folder.manifest import not_a_run_folder
from querymill.sinks.folder.parts import split_name
from querymill.sinks.folder.schema import FORMAT_VERSION, SCHEMAS
from querymill.sinks.folder.segment import read_segment
from querymill.sinks.folder.snapshots import snapshots
from querymill.sinks.folder.standalone import build
from querymill.sinks.folder.survey import is_run_folder, survey
from querymill.stages.errors import check_format, read_error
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
        sources = _sources(connection, several or {"": folder})
        connection.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {catalog}")
        for table in SCHEMAS:
            select = union(table, sources[table], ", snapshot" if several else "")
            connection.execute(f"CREATE VIEW {catalog}.{table} AS {select}")
    except (duckdb.Error, OSError) as error:
        raise read_error(folder, error) from None


def select_parts(folder: Path, table: str, paths: list[Path]) -> str:
    """A query for some of a table's parts, with each row's part number as the column `part`."""
    sources = parquet(paths, mixed=read_catalog(folder).migrating, filename=True)
    return union(table, sources, ", filename[-16:-9]::INTEGER AS part")


def records(result: duckdb.DuckDBPyConnection) -> list[dict[str, Any]]:
    """The rows of the query just run, by column name."""
    names = [column[0] for column in result.description or ()]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


def _sources(connection: duckdb.DuckDBPyConnection, folders: dict[str, Path]) -> dict[str, list[str]]:
    """For each table, what holds its rows in these folders, with the folder's name as the column `snapshot`.

    Parts with the same columns are read by one scan, whichever folder they are in. A scan for each folder
    would cost more to plan, in every query, than a small folder does to read.
    """
    sources = {table: ["(SELECT '' AS snapshot WHERE false)"] for table in SCHEMAS}
    scans: dict[tuple[str, int, bool], dict[Path, str]] = defaultdict(dict)
    for snapshot, path in folders.items():
        name = literal(storable(snapshot))
        if path.is_file() or not is_run_folder(path):
            others = _stored(connection, path if path.is_file() else path / NAME)
        else:
            found = survey(path)
            found.require_sound()
            for part, stamp in sorted(found.catalog.parts.items()):
                if stamp.rows or not stamp.size:  # without a catalog, neither is known
                    scans[split_name(part)[0], found.catalog.columns, found.catalog.migrating][
                        path / part
                    ] = name
            others = _journaled(connection, found.journal)
        for table, source in others:
            sources[table].append(f"(SELECT *, {name} AS snapshot FROM {source})")
    for (table, _, mixed), names in scans.items():
        [scan] = parquet(names, mixed=mixed)
        snapshot = f"[{', '.join(names.values())}][file_index::BIGINT + 1]"
        sources[table].insert(0, f"(SELECT *, {snapshot} AS snapshot FROM {scan})")
    return sources


def _stored(connection: duckdb.DuckDBPyConnection, path: Path) -> list[tuple[str, str]]:
    if not path.is_file():
        raise not_a_run_folder(path.parent)
    stored = f"stored_{path.stat().st_dev}_{path.stat().st_ino}"  # DuckDB attaches a file only once
    connection.execute(
        f"ATTACH IF NOT EXISTS {literal(str(plain(path)))} AS {stored} (READ_ONLY, TYPE duckdb)"
    )
    [(version,)] = connection.execute(f"SELECT format_version FROM {stored}.querymill").fetchall()
    check_format(path, version, FORMAT_VERSION)
    found = connection.execute(f"SELECT table_name FROM duckdb_tables() WHERE database_name = '{stored}'")
    return [(table, f"{stored}.{table}") for (table,) in found.fetchall() if table in SCHEMAS]


def _journaled(connection: duckdb.DuckDBPyConnection, segments: dict[int, bytes]) -> list[tuple[str, str]]:
    """The journal segments that a live or killed run has not yet turned into parts."""
    sources = []
    for number in sorted(segments):
        for table, rows in read_segment(segments.pop(number), last=not segments).items():
            connection.register(name := f"journal_{uuid.uuid4().hex}", rows)
            sources.append((table, name))
    return sources
