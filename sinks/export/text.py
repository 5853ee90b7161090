"""Rows as CSV, JSON or JSON Lines, a line at a time."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import TypeAlias

import msgspec

Values: TypeAlias = Iterable[Sequence[object]]  # rows, each with a value for every column

# Text that already starts with the guard gets one more, so that a reader can always take one off.
_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*[-+=@\uff0b\uff0d\uff1d\uff20])")
_HARMLESS = re.compile(
    r"""[ ]*(
        [-+][-\d .,()/%$€£¥]*([eE][-+]?\d+|(x|ext\.?)[ ]?\d+)?  # a number, a phone number or dashes
        |@(?![A-Z]{1,3}\d+$)[\w.-]+(@[\w.-]+)?[ ]*  # a handle, but not a cell such as @A1
    )""",
    re.VERBOSE,
)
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


def csv_lines(names: Sequence[str], rows: Values) -> Iterator[str]:
    """Text that a spreadsheet would run gets a leading `'`."""
    line = csv.writer(_Echo()).writerow
    yield line(map(_inert, names))
    for row in rows:
        yield line(map(_inert, row))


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
    return f"'{value}" if _FORMULA.match(value) and not _HARMLESS.fullmatch(value) else value


class _Echo:
    """In place of a file, so that `writerow` returns the line."""

    def write(self, line: str) -> str:
        return line
