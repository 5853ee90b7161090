"""DuckDB over a run folder: views for reading at any time, and `results.duckdb` once a run has ended."""

import glob
import tempfile
import uuid
from pathlib import Path

import duckdb

from querymill.sinks.folder.journal import segments
from querymill.sinks.folder.manifest import read_manifest
from querymill.sinks.folder.parts import parts
from querymill.sinks.folder.schema import FORMAT_VERSION, SCHEMAS
from querymill.sinks.folder.segment import read_segment
from querymill.stages.errors import StorageError, UsageError, check_format

NAME = "results.duckdb"
_MEMORY_LIMITS = ("96MB", "512MB", "4GB")  # long page texts need more than search results do


def connect(folder: Path, *, small: bool = False) -> duckdb.DuckDBPyConnection:
    """An in-memory database with every table of a run folder, or of a `results.duckdb`, as a view."""
    spill = Path(tempfile.gettempdir(), f"querymill-{uuid.uuid4().hex}")
    connection = duckdb.connect(config={"temp_directory": str(spill)})
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    if small:
        connection.execute("SET memory_limit = '256MB'; SET threads = 1")
    try:
        if folder.is_file():
            _attach(connection, folder)
        elif read_manifest(folder) is not None:
            _view(connection, folder)
        elif (folder / NAME).is_file():
            _attach(connection, folder / NAME)
        else:
            raise UsageError(f"{folder}: not a run folder. Give the DIR of `querymill run -o DIR`.")
    except duckdb.Error as error:
        raise StorageError(f"{folder}: cannot be read: {error}") from None
    return connection


def build(folder: Path) -> None:
    """Write `results.duckdb` afresh from the parts, in little memory."""
    draft = folder / "scratch" / NAME
    for limit in _MEMORY_LIMITS:
        try:
            draft.unlink(missing_ok=True)
            draft.with_suffix(".duckdb.wal").unlink(missing_ok=True)
            with duckdb.connect(draft, config={"memory_limit": limit, "threads": 1}) as connection:
                connection.execute("SET enable_progress_bar = false")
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


def _attach(connection: duckdb.DuckDBPyConnection, path: Path) -> None:
    connection.execute(f"ATTACH {literal(str(path))} AS stored (READ_ONLY, TYPE duckdb)")
    [(version,)] = connection.execute("SELECT format_version FROM stored.querymill").fetchall()
    check_format(path, version, FORMAT_VERSION)
    for table in SCHEMAS:
        connection.execute(f"CREATE VIEW {table} AS FROM stored.{table}")


def _view(connection: duckdb.DuckDBPyConnection, folder: Path) -> None:
    """Views over the parts, and over the journal segments that a live or killed run has not yet rolled."""
    waiting = segments(folder / "journal")
    unrolled = {}
    for segment in waiting:
        try:
            unrolled[segment.stem] = read_segment(segment.read_bytes(), last=segment == waiting[-1])
        except FileNotFoundError:
            continue  # it has just become parts
    for table in SCHEMAS:
        fresh = {number: tables[table] for number, tables in unrolled.items() if table in tables}
        selects = [_select([path for path in parts(folder, table) if path.stem not in fresh])]
        for number, rows in fresh.items():
            connection.register(f"journal_{number}_{table}", rows)
            selects.append(f"FROM journal_{number}_{table}")
        connection.execute(f"CREATE VIEW {table} AS {' UNION ALL '.join(selects)}")


def select_parts(folder: Path, table: str, *, numbered: bool = False) -> str:
    """A query for a table's parts; if `numbered`, with each row's part number as the column `part`."""
    columns = "SELECT *, parse_filename(filename, true)::INTEGER AS part " if numbered else ""
    return columns + _select(parts(folder, table))


def _select(paths: list[Path]) -> str:
    files = ", ".join(literal(glob.escape(str(path.absolute()))) for path in paths)
    return f"FROM read_parquet([{files}], hive_partitioning = false)"


def literal(text: str) -> str:
    """Text as an SQL string, for the places that take no parameter."""
    return "'" + text.replace("'", "''") + "'"
