"""What every reader gives: a table of named cells."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, final


@final
@dataclass(frozen=True, slots=True)
class Unreadable:
    """In place of a row's cells: the text that could not be taken apart."""

    text: str
    cause: str


class SheetCell(str):
    """A sheet's number, date or truth value as plain text. `value` has it with its type."""

    __slots__ = ("formatted", "value")
    value: object
    formatted: str | None  # under the cell's own format, for templates


# A row's line, the names of its cells, and the cells. Objects need not all have the same keys, so each row
# has its names; rows that follow each other with equal names share them.
Cells: TypeAlias = tuple[int, Sequence[Any], Sequence[object] | Unreadable]


@dataclass(slots=True)
class Table:
    """A list as its reader found it. Objects may bring more keys than the first ones showed in `names`."""

    names: list[Any] = field(default_factory=list)  # of the columns, in order; no two are equal
    roles: dict[str, Any] = field(default_factory=dict)  # the name of the column for each role
    rows: Iterable[Cells] = ()  # to be read once; empty rows may be among them
    needed: dict[str, Any] = field(
        default_factory=dict
    )  # the name of each column that `Reading.needed` means
    textual: bool = False  # every cell is a plain `str`


def is_missing(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")  # pandas


def number_text(number: object) -> str:
    """A number as a person would write it: 94110 for 94110.0."""
    if isinstance(number, float) and number.is_integer() and abs(number) < 1e16:
        return str(int(number))
    return str(number)


Record: TypeAlias = tuple[int, list[str]]  # the number of its first line, and its cells


class Broken(list[str]):
    """In place of a record's cells: the line that could not be split."""

    def __init__(self, line: str, cause: str) -> None:
        super().__init__([line])
        self.cause = cause
