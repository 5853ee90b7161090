"""The rows of an SQL statement, as text or in a file."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Literal, TypeAlias

from duckdb import DuckDBPyConnection, Statement

from querymill.sinks.export.files import replacing
from querymill.sinks.export.text import (
    Values,
    as_string,
    csv_lines,
    distinct,
    json_array,
    json_lines,
    write_text,
)
from querymill.sinks.export.xlsx import write_xlsx
from querymill.stages.errors import UsageError
from querymill.stages.text import table_lines

TextFormat: TypeAlias = Literal["table", "csv", "json", "jsonl"]

_NUMBER = re.compile(r"u?(tiny|small|big|huge)?int(eger)?|float|double|decimal")


def as_text(result: DuckDBPyConnection, format: TextFormat, width: int | None = None) -> Iterator[str]:
    """Pieces of the output of the query just started. `width` is that of the terminal, for a table."""
    names, rows = _fetched(result)
    if format == "table":
        numeric = [bool(_NUMBER.fullmatch(kind.id)) for _, kind, *_ in result.description]
        return table_lines(names, numeric, (map(as_string, row) for row in rows), width)
    if format == "csv":
        return csv_lines(names, rows)
    keys = distinct(names)
    return (json_array if format == "json" else json_lines)(dict(zip(keys, row, strict=True)) for row in rows)


def save(
    connection: DuckDBPyConnection,
    statement: Statement,
    format: TextFormat | Literal["parquet", "xlsx"],
    path: Path,
) -> list[str]:
    """Run a statement and write its rows. The file is replaced only if that succeeds. Returns any notes."""
    with replacing(path) as draft:
        if format == "xlsx":
            return write_xlsx(draft, *_fetched(connection.execute(statement)))
        if format != "parquet":
            write_text(draft, as_text(connection.execute(statement), format))
        elif (rows := connection.sql(statement)) is not None:
            rows.write_parquet(str(draft), compression="zstd", use_tmp_file=False)
        else:
            raise UsageError(f"{path}: not written, as the SQL gives no rows. End it with a SELECT.")
    return []


def _fetched(result: DuckDBPyConnection) -> tuple[list[str], Values]:
    """The names and the rows. The first is fetched at once, so that most errors come before any output."""
    names, rows = [name for name, *_ in result.description], iter(result.fetchone, None)
    return names, chain(list(islice(rows, 1)), rows)
