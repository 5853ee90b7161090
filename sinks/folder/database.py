"""DuckDB over a run folder: views for reading at any time, and `results.duckdb` once a run has ended.

Every table is read in the shape that `SCHEMAS` gives: what an older folder lacks is empty or null.
"""

import glob
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from querymill.sinks.folder.journal import segments
from querymill.sinks.folder.manifest import read_manifest
from querymill.sinks.folder.parts import parts
from querymill.sinks.folder.schema import FORMAT_VERSION, SCHEMAS, TIME
from querymill.sinks.folder.segment import read_segment
from querymill.stages.errors import StorageError, UsageError, check_format

NAME = "results.duckdb"
_MEMORY_LIMITS = ("96MB", "512MB", "4GB")  # long page texts need more than search results do
_SQL_TYPES: dict[pa.DataType, str] = {
    pa.string(): "VARCHAR",
    pa.int64(): "BIGINT",
    pa.float64(): "DOUBLE",
    pa.bool_(): "BOOLEAN",
    TIME: "TIMESTAMPTZ",
}


def connect(folder: Path, *, small: bool = False) -> duckdb.DuckDBPyConnection:
    """An in-memory database with every table of a run folder, or of a `results.duckdb`, as a view."""
    spill = Path(tempfile.gettempdir(), f"querymill-{uuid.uuid4().hex}")
    connection = _open(":memory:", temp_directory=str(spill))
    connection.execute("SET TimeZone = 'UTC'")
    if small:
        connection.execute("SET memory_limit = '256MB'; SET threads = 1")
    add_tables(connection, folder, "memory")
    return connection


def add_tables(connection: duckdb.DuckDBPyConnection, folder: Path, catalog: str) -> None:
    """Make a folder's tables the views `catalog.queries` and so on."""
    try:
        if folder.is_file():
            sources = _stored(connection, folder)
        elif read_manifest(folder) is not None:
            sources = _parts_and_journal(connection, folder, catalog)
        elif (folder / NAME).is_file():
            sources = _stored(connection, folder / NAME)
        else:
            raise UsageError(f"{folder}: not a run folder. Give the DIR of `querymill run -o DIR`.")
        connection.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {catalog}")
        for table in SCHEMAS:
            connection.execute(f"CREATE VIEW {catalog}.{table} AS {_union(table, sources.get(table, []))}")
    except duckdb.Error as error:
        raise StorageError(f"{folder}: cannot be read: {error}") from None


def build(folder: Path) -> None:
    """Write `results.duckdb` afresh from the parts, in little memory."""
    draft = folder / "scratch" / NAME
    for limit in _MEMORY_LIMITS:
        try:
            draft.unlink(missing_ok=True)
            draft.with_suffix(".duckdb.wal").unlink(missing_ok=True)
            with _open(draft, memory_limit=limit, threads=1) as connection:
                for table in SCHEMAS:
                    connection.execute(f"CREATE TABLE {table} AS {select_parts(folder, table)}")
                connection.execute(f"CREATE TABLE querymill AS SELECT {FORMAT_VERSION} AS format_version")
        except duckdb.Error as error:
            if not isinstance(error, duckdb.OutOfMemoryException) or limit == _MEMORY_LIMITS[-1]:
                raise OSError(f"{NAME} could not be built: {error}") from None
        else:
            (folder / f"{NAME}.wal").unlink(missing_ok=True)
            draft.replace(folder / NAME)
            return


def select_parts(folder: Path, table: str, *, numbered: bool = False) -> str:
    """A query for a table's parts; if `numbered`, with each row's part number as the column `part`."""
    more = ", parse_filename(filename, true)::INTEGER AS part" if numbered else ""
    return _union(table, _parquet(parts(folder, table), filename=numbered), more)


def _open(path: Path | str, **settings: Any) -> duckdb.DuckDBPyConnection:
    settings |= {"autoinstall_known_extensions": False, "storage_compatibility_version": "v1.0.0"}
    connection = duckdb.connect(path, config=settings)
    with suppress(duckdb.InvalidInputException):  # Jupyter without ipywidgets has no bar, and refuses this
        connection.execute("SET enable_progress_bar = false")
    return connection


def _stored(connection: duckdb.DuckDBPyConnection, path: Path) -> dict[str, list[str]]:
    stored = f"stored_{path.stat().st_dev}_{path.stat().st_ino}"  # DuckDB attaches a file only once
    connection.execute(
        f"ATTACH IF NOT EXISTS {literal(str(path.absolute()))} AS {stored} (READ_ONLY, TYPE duckdb)"
    )
    [(version,)] = connection.execute(f"SELECT format_version FROM {stored}.querymill").fetchall()
    check_format(path, version, FORMAT_VERSION)
    found = connection.execute(f"SELECT table_name FROM duckdb_tables() WHERE database_name = '{stored}'")
    return {table: [f"{stored}.{table}"] for (table,) in found.fetchall()}


def _parts_and_journal(
    connection: duckdb.DuckDBPyConnection, folder: Path, catalog: str
) -> dict[str, list[str]]:
    """The parts, and the journal segments that a live or killed run has not yet rolled."""
    waiting = segments(folder / "journal")
    unrolled = {}
    for segment in waiting:
        try:
            unrolled[segment.stem] = read_segment(segment.read_bytes(), last=segment == waiting[-1])
        except FileNotFoundError:
            continue  # it has just become parts
    sources = {}
    for table in SCHEMAS:
        fresh = {number: tables[table] for number, tables in unrolled.items() if table in tables}
        sources[table] = _parquet([path for path in parts(folder, table) if path.stem not in fresh])
        for number, rows in fresh.items():
            connection.register(name := f"{catalog}_journal_{number}_{table}", rows)
            sources[table].append(name)
    return sources


def _parquet(paths: list[Path], *, filename: bool = False) -> list[str]:
    files = ", ".join(literal(glob.escape(str(path.absolute()))) for path in paths)
    options = f"hive_partitioning = false, union_by_name = true, filename = {filename}"
    return [f"read_parquet([{files}], {options})"] if paths else []


def _union(table: str, sources: list[str], more: str = "") -> str:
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


def records(result: duckdb.DuckDBPyConnection) -> list[dict[str, Any]]:
    """The rows of the query just run, by column name."""
    names = [column[0] for column in result.description or ()]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


def literal(text: str) -> str:
    """Text as an SQL string, for the places that take no parameter."""
    return "'" + text.replace("'", "''") + "'"
