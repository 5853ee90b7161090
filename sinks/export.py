"""The rows of a query as a table, CSV, JSON or Parquet. Each is written a batch at a time."""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal, TypeAlias

import duckdb
import msgspec
import pyarrow as pa
from duckdb import DuckDBPyRelation
from rich.cells import cell_len, set_cell_size

from querymill.stages.errors import StorageError
from querymill.stages.text import printable

TextFormat: TypeAlias = Literal["table", "csv", "json"]

_BATCH = 2048
_GAP = "  "
_NARROWEST = 12  # a column of text is not cut below this
_WIDEST_PADDING = 80
_NUMBER = re.compile(r"u?(tiny|small|big|huge)?int(eger)?|float|double|decimal")
_TEXT_IN_JSON = {"interval", "bit", "bignum", "uhugeint", "variant", "time with time zone"}
_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@\uff0b\uff0d\uff1d\uff20]")


def as_text(rows: DuckDBPyRelation, format: TextFormat, width: int | None = None) -> Iterator[str]:
    """Pieces of the output. With a `width`, a table's text is cut to fit it; numbers never are."""
    if format == "table":
        return _table(rows, width)
    return _csv(rows) if format == "csv" else _json(rows)


def save(rows: DuckDBPyRelation, format: TextFormat | Literal["parquet"], path: Path) -> None:
    with replacing(path) as draft:
        if format == "parquet":
            rows.write_parquet(str(draft), compression="zstd", use_tmp_file=False)
        else:
            with draft.open("w", encoding="utf-8", newline="") as file:
                file.writelines(as_text(rows, format))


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


def _batches(rows: DuckDBPyRelation, as_strings: Iterable[bool]) -> Iterator[list[tuple[Any, ...]]]:
    """Fetches the first batch at once, so that most errors come before any output."""
    columns = (f"#{n}{'::VARCHAR' if cast else ''} AS c{n}" for n, cast in enumerate(as_strings, 1))

    def read() -> Iterator[list[tuple[Any, ...]]]:
        try:
            # Of a relation's ways to hand rows over, only this one does not hold them all first.
            for batch in rows.project(", ".join(columns)).to_arrow_reader(_BATCH):
                yield list(zip(*(column.to_pylist() for column in batch.columns), strict=True))
        except (OSError, OverflowError, pa.ArrowException) as error:  # Arrow hides the kind of a late error
            interrupted = str(error).lower().startswith(("interrupt", "query interrupted"))
            raise KeyboardInterrupt() if interrupted else duckdb.Error(str(error)) from None

    batches = read()
    return chain(list(islice(batches, 1)), batches)


def _strings(rows: DuckDBPyRelation) -> Iterator[list[tuple[Any, ...]]]:
    return _batches(rows, [True] * len(rows.columns))


def _numeric(rows: DuckDBPyRelation) -> list[bool]:
    return [bool(_NUMBER.fullmatch(kind.id)) for kind in rows.types]


def _csv(rows: DuckDBPyRelation) -> Iterator[str]:
    def inert(text: str | None) -> str | None:
        return f"'{text}" if text and _FORMULA.match(text) else text

    numeric, batches = _numeric(rows), _strings(rows)
    yield _csv_lines([[inert(name) for name in rows.columns]])
    for batch in batches:
        yield _csv_lines(
            [
                [cell if plain else inert(cell) for cell, plain in zip(row, numeric, strict=True)]
                for row in batch
            ]
        )


def _csv_lines(lines: list[list[str | None]]) -> str:
    csv.writer(buffer := io.StringIO()).writerows(lines)
    return buffer.getvalue()


def _json(rows: DuckDBPyRelation) -> Iterator[str]:
    names: list[str] = []
    for name in rows.columns:
        while name in names:
            name += "_"
        names.append(name)
    encode = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode
    before = "[\n"
    for batch in _batches(rows, (kind.id in _TEXT_IN_JSON for kind in rows.types)):
        yield before + b",\n".join(encode(dict(zip(names, row, strict=True))) for row in batch).decode()
        before = ",\n"
    yield "[]\n" if before == "[\n" else "\n]\n"


def _table(rows: DuckDBPyRelation, width: int | None) -> Iterator[str]:
    """Columns are sized by the first batch. One row that is too wide is turned on its side."""
    names, numeric = [printable(name) for name in rows.columns], _numeric(rows)
    batches = ([[printable(cell or "") for cell in row] for row in batch] for batch in _strings(rows))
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
