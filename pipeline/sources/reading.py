"""What every reader shares: the user's flags, the limits, the warnings, and the `Table` that it returns."""

import codecs
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar, final

from querymill.stages.errors import InputError
from querymill.stages.options import ROLES
from querymill.stages.text import printable, shown

FORMATS = ("text", "csv", "tsv", "trec", "xml", "jsonl", "json", "parquet", "xlsx")
_FORMAT_NAMES = {"txt": "text", "ndjson": "jsonl", "xls": "xlsx", "ods": "xlsx"}
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "bar": "|", "pipe": "|"}

MAX_QUERY = 10_000  # characters; also the limit for an id or a tenant
MAX_ROW = 4_000_000  # characters in a line, a record of several lines or an item of a JSON array
MAX_DEPTH = 64  # levels of lists and objects in one row
MAX_DOCUMENT = 64_000_000  # characters of a JSON object that has to be read whole
MAX_RATIO = 200  # how far compressed input may grow, once it is past FREE_BYTES
FREE_BYTES = 64 << 20
SAMPLE_ROWS = 500  # rows that a guess looks at
SAMPLE_SIZE = 4_000_000  # and the characters after which it looks at no more

# Stands in for a line that was too long to keep. No decoder puts out this lone surrogate.
OVERSIZED = "\ud800oversized"
TOO_LONG = f"the row is longer than {MAX_ROW:,} characters"
NO_STORED_VALUE = "is a formula with no stored value. Open the file in a spreadsheet and save it"
TOO_DEEP = f"the row is nested more than {MAX_DEPTH} levels deep"

_Item = TypeVar("_Item")


def sampled(items: Iterable[_Item], most: int = SAMPLE_ROWS) -> list[_Item]:
    """The first items, and fewer if they are large."""
    sample, size = [], 0
    for item in items:
        sample.append(item)
        size += _size(item)
        if len(sample) >= most or size > SAMPLE_SIZE:
            break
    return sample


def _size(value: object, depth: int = 6) -> int:
    if isinstance(value, str | bytes):
        return len(value)
    if depth and isinstance(value, list | tuple | dict):
        return sum(_size(item, depth - 1) for item in (value.values() if isinstance(value, dict) else value))
    return 8


@dataclass(slots=True)
class Reading:
    """One pass over one query list."""

    name: str
    columns: Mapping[str, str] = field(default_factory=dict)
    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header: bool | None = None
    sheet: str | None = None
    needed: Sequence[str] = ()  # columns that have to be there, for templates or for the caller
    templated: bool = False  # no column holds the queries
    wants_links: bool = False  # a template takes a domain from a cell, which may be a link
    margin: int = 0  # the empty columns to the left of a sheet's table
    guessed: bool = False  # no known name backs the column of queries
    streaming: bool = False
    unit: str = "line"  # what `Row.line` counts
    notes: list[str] = field(default_factory=list)  # the parts of the description
    _warnings: dict[str, tuple[str, int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Check the flags, and put each in its one spelling."""
        self.columns = {role: str(name) for role, name in self.columns.items()}
        self.sheet = None if self.sheet is None else str(self.sheet)
        for role in self.columns:
            if role not in ROLES:
                raise InputError(f"--column: {shown(role)} is not a role. Use one of: {', '.join(ROLES)}.")
        if (given := self.format) is not None:
            self.format = _FORMAT_NAMES.get(given.lower(), given.lower())
            if self.format not in FORMATS:
                raise InputError(f"--format: {shown(given)} is not known. Use one of: {', '.join(FORMATS)}.")
        if (given := self.delimiter) is not None:
            self.delimiter = _DELIMITER_NAMES.get(given.lower(), given)
            if len(self.delimiter) != 1 or self.delimiter in '"\r\n\0':
                advice = "Give one character, or tab."
                raise InputError(f"--delimiter: {shown(given)} cannot separate cells. {advice}")
        if given := self.encoding:
            try:
                b" ".decode(given, "replace")
            except (LookupError, ValueError):
                advice = "Try utf-8, utf-16, cp1252 or shift_jis."
                raise InputError(f"--encoding: {shown(given)} is not known. {advice}") from None
            codec = codecs.lookup(given).name.removesuffix("-sig")
            self.encoding = "cp1252" if codec == "iso8859-1" else codec  # "Latin-1" files use Windows' quotes

    @property
    def named(self) -> list[str]:
        """The columns that the user names or numbers. `{query}` says nothing: any plain list has it."""
        return [*self.columns.values(), *(name for name in self.needed if name != "query")]

    def at(self, line: int, message: str) -> str:
        """Put the place before a message, and make it safe to store and show. Line 0 is the whole list."""
        place = self.name
        if line:
            place += f":{line}" if self.unit == "line" else f", {self.unit} {line}"
        return printable(f"{place}: {message}")

    def error(self, message: str, line: int = 0) -> InputError:
        return InputError(self.at(line, message))

    def no_queries(self) -> InputError:
        cause = self._warnings.get("formula")
        return InputError(f"{cause[0]} The list has no queries.") if cause else self.error("has no queries.")

    def warn(self, kind: str, message: str, line: int = 0) -> None:
        """Keep the first warning of each kind, and count the others."""
        first, count = self._warnings.get(kind) or (self.at(line, message), 0)
        self._warnings[kind] = first, count + 1

    def warnings(self) -> list[str]:
        found = list(self._warnings.values())
        return [text if count == 1 else f"{text} ({count - 1:,} more like it)" for text, count in found]


@final
@dataclass(frozen=True, slots=True)
class Unreadable:
    """In place of a row's cells: the text that could not be taken apart."""

    text: str
    cause: str


class SheetCell(str):
    """A sheet's cell that is more than its plain text, such as a number or a date."""

    __slots__ = ("formatted", "link", "value")
    value: object  # None for a formula with no stored value
    link: str | None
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
    needed: dict[str, Any] = field(default_factory=dict)  # the name of each of `Reading.needed`
    textual: bool = False  # every cell is a plain `str`
    header_line: int | None = None
    workbook: tuple[bytes, str] | None = None  # an xlsx file, and the name of the sheet that is read
    index: Any = None  # a frame's index, as an Arrow table with a row for each of the frame's


def is_uncalculated(cell: object) -> bool:
    return type(cell) is SheetCell and cell.value is None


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


class BrokenLine(list[str]):
    """In place of a record's cells: the line that could not be split."""

    def __init__(self, line: str, cause: str) -> None:
        super().__init__([line])
        self.cause = cause
