"""Opening DuckDB, and the SQL that reads parts in the shape of `SCHEMAS`."""

import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from querymill.sinks.folder.schema import SCHEMAS, TIME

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
