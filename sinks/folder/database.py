"""Reading run folders through DuckDB, at any time, also while a run writes.

Each table is a view of the parts and of the journal, in the shape that `SCHEMAS` gives: what an older folder
lacks is empty or null.
"""

import re
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from querymill.sinks.folder.catalog import DATABASE, not_a_run_folder, read_catalog
from querymill.sinks.folder.integrity import is_run_folder, survey
from querymill.sinks.folder.parts import split_name
from querymill.sinks.folder.schema import FORMAT_VERSION, SCHEMAS, TIME
from querymill.sinks.folder.segment import read_segment
from querymill.sinks.folder.snapshots import snapshots
from querymill.stages.errors import check_format, read_error
from querymill.stages.text import storable


def connect(
    folder: Path, *, small: bool = False, tables: Collection[str] = SCHEMAS
) -> duckdb.DuckDBPyConnection:
    """An in-memory database with the tables of a run folder, a `results.duckdb` or a glob, as views.

    Each view takes some milliseconds to make, which naming only the `tables` that are needed saves.
    """
    spill = Path(tempfile.gettempdir(), f"querymill-{uuid.uuid4().hex}")
    connection = open_duckdb(":memory:", temp_directory=str(spill))
    try:
        connection.execute("SET TimeZone = 'UTC'")
        if small:
            connection.execute("SET memory_limit = '256MB'; SET threads = 1")
        if tables:
            add_tables(connection, folder, "memory", tables)
    except BaseException:
        connection.close()
        raise
    return connection


def add_tables(
    connection: duckdb.DuckDBPyConnection, folder: Path, catalog: str, tables: Collection[str] = SCHEMAS
) -> None:
    """Make a folder's tables the views `catalog.queries` and so on. A glob's have the column `snapshot`."""
    try:
        several = snapshots(folder)
        sources = _sources(connection, several or {"": folder})
        connection.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {catalog}")
        for table in tables:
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
            others = _stored(connection, path if path.is_file() else path / DATABASE)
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


_ODD = re.compile(r"[*?\[\\\ud800-\udfff]")
_SQL_TYPES: dict[pa.DataType, str] = {
    pa.string(): "VARCHAR",
    pa.int64(): "BIGINT",
    pa.float64(): "DOUBLE",
    pa.bool_(): "BOOLEAN",
    pa.date32(): "DATE",
    TIME: "TIMESTAMPTZ",
}


def open_duckdb(path: str, **settings: Any) -> duckdb.DuckDBPyConnection:
    settings |= {"autoinstall_known_extensions": False, "storage_compatibility_version": "v1.0.0"}
    connection = duckdb.connect(path, config=settings)
    with suppress(duckdb.InvalidInputException):  # Jupyter without ipywidgets has no bar, and refuses this
        connection.execute("SET enable_progress_bar = false")
    return connection


def is_odd(path: Path) -> bool:
    """Whether DuckDB would read more into a path than is there. No escape works for all of these."""
    return bool(_ODD.search(path.as_posix()))


def plain(path: Path) -> Path:
    """A path to the same place that DuckDB reads as it is."""
    path = path.absolute()
    return Path(_link(path).name, "link") if is_odd(path) else path


@cache
def _link(target: Path) -> "tempfile.TemporaryDirectory[str]":
    """It lasts as long as the process."""
    holder = tempfile.TemporaryDirectory(prefix="querymill-")
    Path(holder.name, "link").symlink_to(target, target.is_dir())
    return holder


def parquet(paths: Iterable[Path], *, mixed: bool = True, filename: bool = False) -> list[str]:
    """The source that reads these parts, if there are any.

    If they may be of `mixed` formats, each query opens every one of them first.
    """
    files = ", ".join(literal(str(plain(path.parents[1]) / path.parent.name / path.name)) for path in paths)
    options = f"hive_partitioning = false, union_by_name = {mixed}, filename = {filename}"
    return [f"read_parquet([{files}], {options})"] if files else []


def union(table: str, sources: list[str], more: str = "") -> str:
    """The sources' rows, joined by name to a table of no rows that has every column."""
    nulls = ", ".join(f'NULL::{_sql_type(field.type)} AS "{field.name}"' for field in SCHEMAS[table])
    selects = [f"SELECT {nulls} WHERE false", *(f"FROM {source}" for source in sources)]
    columns = ", ".join(f'"{name}"' for name in SCHEMAS[table].names)
    return f"SELECT {columns}{more} FROM ({' UNION ALL BY NAME '.join(selects)})"


def _sql_type(kind: pa.DataType) -> str:
    if isinstance(kind, pa.ListType):
        return f"{_sql_type(kind.value_type)}[]"
    if isinstance(kind, pa.StructType):
        fields = ", ".join(f'"{field.name}" {_sql_type(field.type)}' for field in kind)
        return f"STRUCT({fields})"
    return _SQL_TYPES[kind]


def literal(text: str) -> str:
    """Text as an SQL string, for the places that take no parameter."""
    return "'" + text.replace("'", "''") + "'"
