"""Rows as an Excel sheet, written as they come. Text is never a formula, and no value changes unsaid."""

import math
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from traceback import walk_tb
from typing import Any
from zipfile import ZipFile

from rich.cells import cell_len

from querymill.sinks.export.text import Values, as_string
from querymill.stages.errors import UsageError

MAX_ROWS = 1_048_575  # below the header
MAX_COLUMNS = 16_384
MAX_CELL = 32_767  # UTF-16 code units

_CUT = " … [cut]"
_EXACT_DIGITS = 15
_FIRST_DAY = date(1900, 3, 1)  # spreadsheets disagree on earlier ones
_DATE_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss"}
_MEASURED = 1000  # rows that decide the widths
_NARROWEST, _WIDEST = 8, 50
_ROW_HEIGHT = 16  # not the default, so that a cell of many lines does not make its row tall
_BUTTON = 4  # the width of a header's filter button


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
    """Returns a note if any cell had to be cut."""
    import xlsxwriter  # type: ignore[import-untyped]

    check_size(0, len(names))
    with tempfile.TemporaryDirectory(prefix="querymill-", ignore_cleanup_errors=True) as scratch:
        book = xlsxwriter.Workbook(path, {"constant_memory": True, "use_zip64": True, "tmpdir": scratch})
        sheet = _Sheet(book, names)
        for row in rows:
            sheet.add(row)
        sheet.finish()
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            _close_archive(error.args[0])
            raise error.args[0] from None
    if not sheet.cut:
        return []
    first = xlsxwriter.utility.xl_rowcol_to_cell(*sheet.first_cut)
    return [
        f"Cells cut at Excel's limit of {MAX_CELL:,} characters: {sheet.cut:,}, the first at {first}. "
        f'Each ends in "{_CUT.strip()}". The other formats keep them whole.'
    ]


def _close_archive(error: OSError) -> None:
    """XlsxWriter leaves its zip file open, which would fail again when collected, with a traceback."""
    for frame, _ in walk_tb(error.__traceback__):
        for value in frame.f_locals.values():
            if isinstance(value, ZipFile):
                with suppress(OSError, ValueError):
                    value.close()


class _Sheet:
    def __init__(self, book: Any, names: Sequence[str]) -> None:
        self.cut = 0
        self.first_cut = (0, 0)
        self._sheet = book.add_worksheet("Results")
        self._row = 0
        self._widths = [cell_len(name[:_WIDEST]) + _BUTTON for name in names]
        self._dates = {kind: book.add_format({"num_format": code}) for kind, code in _DATE_FORMATS.items()}
        self._whole = book.add_format({"num_format": "0"})  # or 12 digits are shown as 1.23E+11
        self._text = book.add_format({"num_format": "@"})  # 007 and =1+1 stay text when they are edited
        self._lines = book.add_format({"num_format": "@", "text_wrap": True, "valign": "top"})
        self._truth = book.add_format({"num_format": '"TRUE";"TRUE";"FALSE"'})  # or LibreOffice shows 1
        self._sheet.set_default_row(_ROW_HEIGHT)
        header = book.add_format({"bold": True, "bg_color": "#E7ECF2", "bottom": 1, "num_format": "@"})
        for column, name in enumerate(names):
            self._sheet.write_string(0, column, self._fitted(column, name), header)

    def add(self, values: Sequence[object]) -> None:
        self._row += 1
        if self._row > MAX_ROWS:
            check_size(self._row, 0)
        for column, value in enumerate(values):
            if value is not None and (type(value) is str or not self._write_typed(column, value)):
                self._write_text(column, as_string(value))
        if self._row <= _MEASURED:
            lengths = (cell_len(as_string(value)[:_WIDEST]) + 2 for value in values)
            self._widths = list(map(max, self._widths, lengths))

    def finish(self) -> None:
        sheet, last = self._sheet, len(self._widths) - 1
        for column, width in enumerate(self._widths):
            sheet.set_column(column, column, max(_NARROWEST, min(width, _WIDEST)))
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, self._row, last)
        sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
        sheet.repeat_rows(0)
        sheet.set_landscape()

    def _write_typed(self, column: int, value: object) -> bool:
        """False for a value that a sheet would change, such as a number of 16 digits."""
        sheet, row = self._sheet, self._row
        if isinstance(value, bool):
            sheet.write_boolean(row, column, value, self._truth)
        elif isinstance(value, int) and abs(value) < 10**_EXACT_DIGITS:
            sheet.write_number(row, column, value, self._whole if abs(value) >= 10**11 else None)
        elif (isinstance(value, float) and math.isfinite(value)) or (
            isinstance(value, Decimal) and Decimal(f"{value:.{_EXACT_DIGITS}g}") == value
        ):
            sheet.write_number(row, column, float(value))
        elif isinstance(value, datetime) and value.date() >= _FIRST_DAY:
            moment = value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
            sheet.write_datetime(row, column, moment, self._dates[datetime])
        elif (type(value) is date and value >= _FIRST_DAY) or (type(value) is time and not value.tzinfo):
            sheet.write_datetime(row, column, value, self._dates[type(value)])
        else:
            return False
        return True

    def _write_text(self, column: int, text: str) -> None:
        if text:
            style = self._lines if "\n" in text else None if text[0].isalpha() else self._text
            self._sheet.write_string(self._row, column, self._fitted(column, text), style)

    def _fitted(self, column: int, text: str) -> str:
        if (
            len(text) <= MAX_CELL // 2
            or len(units := text[: MAX_CELL + 1].encode("utf-16-le")) <= 2 * MAX_CELL
        ):
            return text
        if not self.cut:
            self.first_cut = (self._row, column)
        self.cut += 1
        return units[: 2 * (MAX_CELL - len(_CUT))].decode("utf-16-le", "ignore") + _CUT
