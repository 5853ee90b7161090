"""Rows as CSV, JSON, JSON Lines or a table for a terminal, a line at a time."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import TypeAlias

import msgspec
from rich.cells import cell_len, set_cell_size

from querymill.stages.text import printable

Values: TypeAlias = Iterable[Sequence[object]]  # rows, each with a value for every column

_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@\uff0b\uff0d\uff1d\uff20]")
_encode = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode


def as_string(value: object) -> str:
    if isinstance(value, bool | list | tuple | dict):
        return _encode(value).decode()
    return "" if value is None else str(value)


def free_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def distinct(names: Iterable[str]) -> list[str]:
    """A name that has come before gets a `_` at its end."""
    found: dict[str, None] = {}
    for name in names:
        found[free_name(name, found)] = None
    return list(found)


def csv_lines(names: Sequence[str], rows: Values, numerals: Collection[int] = ()) -> Iterator[str]:
    """Text that a spreadsheet would run gets a leading `'`, but not in the columns that hold `numerals`."""
    line = csv.writer(_Echo()).writerow
    yield line(map(_inert, names))
    for row in rows:
        yield line([value if at in numerals else _inert(value) for at, value in enumerate(row)])


def json_lines(objects: Iterable[object]) -> Iterator[str]:
    return (f"{_encode(each).decode()}\n" for each in objects)


def json_array(objects: Iterable[object]) -> Iterator[str]:
    before = "[\n"
    for each in objects:
        yield before + _encode(each).decode()
        before = ",\n"
    yield "[]\n" if before == "[\n" else "\n]\n"


def write_text(path: Path, pieces: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(pieces)


def _inert(value: object) -> object:
    if type(value) is not str:
        if type(value) in (int, float, Decimal):
            return value
        value = as_string(value)
    return f"'{value}" if _FORMULA.match(value) else value


class _Echo:
    """In place of a file, so that `writerow` returns the line."""

    def write(self, line: str) -> str:
        return line


_MEASURED = 2048  # rows
_GAP = "  "
_NARROWEST = 12  # a column of text is not cut below this
_WIDEST_PADDING = 80


def table_lines(names: list[str], numeric: list[bool], rows: Values, width: int | None) -> Iterator[str]:
    """With a `width`, text is cut to fit it; numbers never are.

    Columns are sized by the first rows. One row that is too wide is turned on its side.
    """
    names = [printable(name) for name in names]
    shown = ([printable(as_string(cell)) for cell in row] for row in rows)
    first = list(islice(shown, _MEASURED))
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

    if width and len(first) == _MEASURED:  # later rows may be longer than any seen so far
        widths = [
            size if right else max(size, _NARROWEST) for size, right in zip(widths, numeric, strict=True)
        ]
    yield line(names) + line(["-" * size for size in widths])
    yield from map(line, chain(first, shown))


def _narrowed(widths: list[int], numeric: list[bool], excess: int) -> list[int]:
    """Cut the widest columns of text to one common width that saves `excess`, or as much as it can."""
    texts = [size for size, right in zip(widths, numeric, strict=True) if not right]
    cap = _NARROWEST
    while sum(max(0, size - cap - 1) for size in texts) >= excess:
        cap += 1
    return [size if right else min(size, cap) for size, right in zip(widths, numeric, strict=True)]
