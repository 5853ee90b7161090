"""Rows as a fresh Excel sheet, and what any sheet can hold. Text is never a formula."""

import math
import re
import tempfile
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from traceback import walk_tb
from typing import Any, NamedTuple
from urllib.parse import quote
from zipfile import ZipFile

from rich.cells import cell_len

from querymill.sinks.export.sheet_xml import column_letters
from querymill.sinks.export.text import Values, as_string
from querymill.stages.errors import UsageError

MAX_ROWS = 1_048_575  # below the header
MAX_COLUMNS = 16_384
MAX_CELL = 32_767  # UTF-16 code units
MAX_LINKS = 65_530  # in one sheet
LINK_COLOUR, CHECK_COLOUR = "0563C1", "FFF2CC"

_LONGEST_LINK = 2079
_LINK = re.compile(r"(https?://[^\s/?#@]|mailto:)", re.IGNORECASE)
_NOT_IN_LINK = re.compile(r"""[\x00-\x20\x7f"<>\[\\\]^`{|}\ufffe\uffff]|%(?![0-9A-Fa-f]{2})""")
_CUT = " … [cut]"
_EXACT_DIGITS = 15
_FIRST_DAY = date(1900, 3, 1)  # spreadsheets disagree on earlier ones
_GENERAL, _WHOLE, _TEXT = 0, 1, 49  # the numbers of built-in formats
_TRUTH = '"TRUE";"TRUE";"FALSE"'  # or LibreOffice shows 1
_DATE_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss"}
MEASURED = 200  # rows that decide the widths
_NARROWEST, _WIDEST = 8, 50
_ROW_HEIGHT = 16  # not the default, so that a cell of many lines does not make its row tall
_BUTTON = 4  # the width of a header's filter button


class Cell(NamedTuple):
    """May stand in a row in the place of a bare value."""

    value: object
    link: str | None = None
    number_format: str | int = _GENERAL  # its code, or its number if it is built in
    to_check: bool = False


def as_cells(kinds: Iterable[str], values: list[object], to_check: Collection[int]) -> list[object]:
    """A row, with its URLs as links, and the values at the positions `to_check` marked."""
    return [
        Cell(value, str(value) if kind == "url" else None, to_check=n in to_check)
        if (value and kind == "url") or n in to_check
        else value
        for n, (kind, value) in enumerate(zip(kinds, values, strict=True))
    ]


class Limits:
    """Makes values into what a sheet holds, and keeps count of those that had to give way."""

    def __init__(self, links: int = 0) -> None:
        self._links = links
        self._cut, self._first_cut = 0, ""

    def fit(self, row: int, column: int, given: object) -> Cell:
        """The value becomes None, text, a number, a truth value, or a date or time with no zone."""
        value, link, own_format, to_check = given if type(given) is Cell else (given, None, _GENERAL, False)
        if value is None or value == "":
            return Cell(None, None, _GENERAL, to_check)
        link = link and self._link(link)
        if type(value) is not str and (typed := _typed(value)):
            return Cell(typed[0], link, own_format or typed[1], to_check)
        text = self._text(row, column, as_string(value))
        # Under the format for text, 007 and =1+1 stay text when they are edited.
        return Cell(text, link, _GENERAL if text[0].isalpha() else _TEXT, to_check)

    def notes(self) -> list[str]:
        notes = []
        if self._cut:
            notes.append(
                f"Cells cut at Excel's limit of {MAX_CELL:,} characters: {self._cut:,}, the first at "
                f'{self._first_cut}. Each ends in "{_CUT.strip()}". The other formats keep them whole.'
            )
        if self._links > MAX_LINKS:
            more = self._links - MAX_LINKS
            notes.append(f"A sheet holds {MAX_LINKS:,} links, so the last {more:,} URLs are plain text.")
        return notes

    def _link(self, url: str) -> str | None:
        url = _NOT_IN_LINK.sub(lambda found: quote(found[0]), url)
        if not _LINK.match(url) or len(url) > _LONGEST_LINK:
            return None
        self._links += 1
        return url if self._links <= MAX_LINKS else None

    def _text(self, row: int, column: int, text: str) -> str:
        if len(text) <= MAX_CELL // 2:
            return text
        if len(units := text[: MAX_CELL + 1].encode("utf-16-le")) <= 2 * MAX_CELL:
            return text
        self._cut += 1
        self._first_cut = self._first_cut or f"{column_letters(column)}{row}"
        return units[: 2 * (MAX_CELL - len(_CUT))].decode("utf-16-le", "ignore") + _CUT


def _typed(value: object) -> tuple[object, str | int] | None:
    """A value with its format, or None if a sheet would change it, as it would a number of 16 digits."""
    if isinstance(value, bool):
        return value, _TRUTH
    if isinstance(value, int) and abs(value) < 10**_EXACT_DIGITS:
        return value, _WHOLE if abs(value) >= 10**11 else _GENERAL  # or 12 digits are shown as 1.23E+11
    if (isinstance(value, float) and math.isfinite(value)) or (
        isinstance(value, Decimal) and Decimal(f"{value:.{_EXACT_DIGITS}g}") == value
    ):
        return float(value), _GENERAL
    if isinstance(value, datetime) and value.date() >= _FIRST_DAY:
        return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value, _DATE_FORMATS[datetime]
    if (type(value) is date and value >= _FIRST_DAY) or (type(value) is time and not value.tzinfo):
        return value, _DATE_FORMATS[type(value)]
    return None


def widths(names: Sequence[str], rows: Values) -> list[int]:
    """For each column, a width that fits its name and these rows."""
    found = [cell_len(name[:_WIDEST]) + _BUTTON for name in names]
    for row in rows:
        found = list(map(max, found, map(_width, row)))
    return [max(_NARROWEST, min(width, _WIDEST)) for width in found]


def _width(given: object) -> int:
    value, _, code, _ = given if type(given) is Cell else Cell(given)
    room = 8 if code and not isinstance(value, str) else 2  # a format may add separators, or a month's name
    return cell_len(as_string(value)[:_WIDEST]) + room


def check_size(rows: int, columns: int) -> None:
    instead = "Nothing was written. Write .csv or .parquet instead"
    if rows > MAX_ROWS:
        raise UsageError(f"There are more rows than the {MAX_ROWS:,} that an Excel sheet holds. {instead}.")
    if columns > MAX_COLUMNS:
        raise UsageError(
            f"There are {columns:,} columns, and an Excel sheet holds {MAX_COLUMNS:,}. {instead}, "
            "or ask for fewer."
        )


def write_xlsx(path: Path, names: Sequence[str], rows: Values) -> list[str]:
    """Returns notes on what the sheet could not hold."""
    import xlsxwriter  # type: ignore[import-untyped]

    check_size(0, len(names))
    with tempfile.TemporaryDirectory(prefix="querymill-", ignore_cleanup_errors=True) as scratch:
        book = xlsxwriter.Workbook(path, {"constant_memory": True, "use_zip64": True, "tmpdir": scratch})
        first = list(islice(rows := iter(rows), MEASURED))
        numeric = {at for row in first for at, value in enumerate(row) if type(value) in (int, float)}
        sheet = _Sheet(book, names, numeric)
        for row in chain(first, rows):
            sheet.add(row)
        sheet.finish(widths(names, first))
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            _close_archive(error.args[0])
            raise error.args[0] from None
    return sheet.limits.notes()


def _close_archive(error: OSError) -> None:
    """XlsxWriter leaves its zip file open, which would fail again when collected, with a traceback."""
    for frame, _ in walk_tb(error.__traceback__):
        for value in frame.f_locals.values():
            if isinstance(value, ZipFile):
                with suppress(OSError, ValueError):
                    value.close()


class _Sheet:
    def __init__(self, book: Any, names: Sequence[str], numeric: set[int]) -> None:
        self.limits = Limits()
        self._book, self._sheet = book, book.add_worksheet("Results")
        self._row = 0
        self._styles: dict[tuple[object, ...], Any] = {(_GENERAL, False, False, False): None}
        self._sheet.set_default_row(_ROW_HEIGHT)
        look = {"bold": True, "bg_color": "#E7ECF2", "bottom": 1, "num_format": _TEXT}
        over_text = book.add_format(look)
        over_numbers = book.add_format(look | {"align": "right", "indent": 2})  # clear of the filter button
        for column, name in enumerate(names):
            header = over_numbers if column in numeric else over_text
            self._sheet.write_string(0, column, self.limits.fit(1, column + 1, name).value or "", header)

    def add(self, values: Sequence[object]) -> None:
        sheet, row = self._sheet, self._row + 1
        if row > MAX_ROWS:
            check_size(row, 0)
        self._row = row
        for column, given in enumerate(values):
            if given is None:
                continue
            value, link, code, to_check = self.limits.fit(row + 1, column + 1, given)
            style = self._style(code, bool(link), to_check, type(value) is str and "\n" in value)
            if link:
                sheet.write_url(row, column, link, style)  # its text is written over below
            (sheet.write_string if type(value) is str else sheet.write)(row, column, value, style)

    def finish(self, widths: Sequence[int]) -> None:
        sheet = self._sheet
        for column, width in enumerate(widths):
            sheet.set_column(column, column, width)
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, self._row, len(widths) - 1)
        sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
        sheet.repeat_rows(0)
        sheet.set_landscape()

    def _style(self, code: str | int, link: bool, to_check: bool, lines: bool) -> Any:
        if (key := (code, link, to_check, lines)) not in self._styles:
            style: dict[str, object] = {"num_format": code}
            style |= {"font_color": f"#{LINK_COLOUR}", "underline": 1} if link else {}
            style |= {"bg_color": f"#{CHECK_COLOUR}"} if to_check else {}
            style |= {"text_wrap": True, "valign": "top"} if lines else {}
            self._styles[key] = self._book.add_format(style)
        return self._styles[key]
