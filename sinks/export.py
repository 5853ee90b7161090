"""The rows of a query that a connection has started, as a table, CSV, JSON, JSON Lines or Parquet."""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from operator import call
from pathlib import Path
from typing import Any, Literal, TypeAlias

import msgspec
from duckdb import DuckDBPyConnection, Statement
from rich.cells import cell_len, set_cell_size

from querymill.stages.errors import StorageError, UsageError
from querymill.stages.text import printable

TextFormat: TypeAlias = Literal["table", "csv", "json", "jsonl"]

_BATCH = 2048
_GAP = "  "
_NARROWEST = 12  # a column of text is not cut below this
_WIDEST_PADDING = 80
_NUMBER = re.compile(r"u?(tiny|small|big|huge)?int(eger)?|float|double|decimal")
_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@\uff0b\uff0d\uff1d\uff20]")
_encode = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode


def as_text(rows: DuckDBPyConnection, format: TextFormat, width: int | None = None) -> Iterator[str]:
    """Pieces of the output. With a `width`, a table's text is cut to fit it; numbers never are."""
    if format == "table":
        return _table(rows, width)
    return {"csv": _csv, "json": _json, "jsonl": _json_lines}[format](rows)


def save(
    connection: DuckDBPyConnection, statement: Statement, format: TextFormat | Literal["parquet"], path: Path
) -> None:
    """Run a statement and write its rows. The file is replaced only if that succeeds."""
    with replacing(path) as draft:
        if format != "parquet":
            with draft.open("w", encoding="utf-8", newline="") as file:
                file.writelines(as_text(connection.execute(statement), format))
        elif (rows := connection.sql(statement)) is not None:
            rows.write_parquet(str(draft), compression="zstd", use_tmp_file=False)
        else:
            raise UsageError(f"{path}: not written, as the SQL gives no rows. End it with a SELECT.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft that takes the file's place if the block succeeds. A pipe is written as it is."""
    try:
        if path.exists() and not path.is_file():
            yield path
            return
        target = path.resolve()
        draft = target.with_name(f".querymill-{os.getpid()}.draft")
        draft.touch()
        try:
            yield draft
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"{path}: cannot write ({error.strerror}). Give -o another file.") from None


def _batches(rows: DuckDBPyConnection) -> Iterator[list[tuple[Any, ...]]]:
    """Fetches the first batch at once, so that most errors come before any output."""
    batches = iter(lambda: rows.fetchmany(_BATCH), [])
    return chain(list(islice(batches, 1)), batches)


def _columns(rows: DuckDBPyConnection) -> tuple[list[str], list[bool]]:
    """Their names, and whether each holds numbers."""
    names = [name for name, *_ in rows.description]
    return names, [bool(_NUMBER.fullmatch(kind.id)) for _, kind, *_ in rows.description]


def _string(value: object) -> str:
    if isinstance(value, bool | list | tuple | dict):
        return _encode(value).decode()
    return "" if value is None else str(value)


def _csv(rows: DuckDBPyConnection) -> Iterator[str]:
    def inert(value: object) -> str:
        text = _string(value)
        return f"'{text}" if _FORMULA.match(text) else text

    (names, numeric), batches = _columns(rows), _batches(rows)
    writers = [_string if plain else inert for plain in numeric]
    yield _csv_lines([map(inert, names)])
    for batch in batches:
        yield _csv_lines(map(call, writers, row) for row in batch)


def _csv_lines(lines: Iterable[Iterable[str]]) -> str:
    csv.writer(buffer := io.StringIO()).writerows(lines)
    return buffer.getvalue()


def _keys(rows: DuckDBPyConnection) -> list[str]:
    names: list[str] = []
    for name, *_ in rows.description:
        while name in names:
            name += "_"
        names.append(name)
    return names


def _json_lines(rows: DuckDBPyConnection) -> Iterator[str]:
    names = _keys(rows)
    for batch in _batches(rows):
        yield b"".join(_encode(dict(zip(names, row, strict=True))) + b"\n" for row in batch).decode()


def _json(rows: DuckDBPyConnection) -> Iterator[str]:
    names = _keys(rows)
    before = "[\n"
    for batch in _batches(rows):
        yield before + b",\n".join(_encode(dict(zip(names, row, strict=True))) for row in batch).decode()
        before = ",\n"
    yield "[]\n" if before == "[\n" else "\n]\n"


def _table(rows: DuckDBPyConnection, width: int | None) -> Iterator[str]:
    """Columns are sized by the first batch. One row that is too wide is turned on its side."""
    names, numeric = _columns(rows)
    names = [printable(name) for name in names]
    batches = ([[printable(_string(cell)) for cell in row] for row in batch] for batch in _batches(rows))
    first = next(batches, [])
    widths = [max(map(cell_len, column)) for column in zip(names, *first, strict=True)]
    if width is None:
        widths = [min(size, _WIDEST_PADDING) for size in widths]
    elif (excess := sum(widths) + len(_GAP) * (len(widths) - 1) - width) > 0:
        if len(first) == 1:
            side = max(map(cell_len, names))
            for name, cell in zip(names, first[0], strict=True):
                yield f"{set_cell_size(name, side)}{_GAP}{cell}".rstrip() + "\n"
            return
        widths = _narrowed(widths, numeric, excess)

    def line(cells: list[str]) -> str:
        fitted = []
        for cell, size, right in zip(cells, widths, numeric, strict=True):
            spare = size - cell_len(cell)
            if spare < 0 and width and not right:
                fitted.append(set_cell_size(cell, size - 1) + "…")
            else:
                fitted.append(" " * spare + cell if right else cell + " " * spare)
        return _GAP.join(fitted).rstrip() + "\n"

    if width and len(first) == _BATCH:  # later rows may be longer than any seen so far
        widths = [
            size if right else max(size, _NARROWEST) for size, right in zip(widths, numeric, strict=True)
        ]
    yield line(names) + line(["-" * size for size in widths])
    for batch in chain([first], batches):
        yield "".join(map(line, batch))


def _narrowed(widths: list[int], numeric: list[bool], excess: int) -> list[int]:
    """Cut the widest columns of text to one common width that saves `excess`, or as much as it can."""
    texts = [size for size, right in zip(widths, numeric, strict=True) if not right]
    cap = _NARROWEST
    while sum(max(0, size - cap - 1) for size in texts) >= excess:
        cap += 1
    return [size if right else min(size, cap) for size, right in zip(widths, numeric, strict=True)]
