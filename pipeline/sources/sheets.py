"""Spreadsheets: xlsx, xlsb, xls and ods."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime, time, timedelta
from typing import Any, BinaryIO, TypeAlias
from xml.etree.ElementTree import ParseError

from querymill.sources.columns import listed
from querymill.sources.formats import formatted
from querymill.sources.grid import find_layout, has_wanted, read_grid, take_sample
from querymill.sources.reading import Reading, Record, SheetCell, Table, number_text
from querymill.sources.xlsx import cell_formats, check_size, odd_values
from querymill.stages.text import shown

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, KeyError, ParseError)
_DAY_ZERO = datetime(1899, 12, 30)
_ByPlace: TypeAlias = Mapping[tuple[int, int], str]  # by row and column, from 1
_PADDED = "00+"  # the format code of an id or a postcode


def read_workbook(reading: Reading, file: BinaryIO) -> Table:
    """Choose a sheet and return its rows. The sheet is held in memory."""
    import python_calamine as calamine

    try:
        archive = zipfile.ZipFile(file) if file.read(2) == b"PK" else None
        if archive:
            check_size(reading, archive)
        file.seek(0)
        with calamine.CalamineWorkbook.from_filelike(file) as book:
            name, sheet = _choose(reading, book)
        wanted = ".*" if reading.templated else _PADDED
        xlsx = archive if archive and "xl/workbook.xml" in archive.namelist() else None
        found = (cell_formats(xlsx, name, wanted), odd_values(xlsx, name)) if xlsx else ({}, {})
        records = _records(sheet, *found)
    except calamine.PasswordError:
        raise reading.error("is protected by a password. Save a copy without one.") from None
    except (calamine.CalamineError, *_DAMAGE) as error:
        raise reading.error(f"cannot be read as a spreadsheet ({error}). Save it again, or as CSV.") from None
    reading.unit = "row"
    reading.notes.append(f"sheet {shown(name)}")
    return read_grid(reading, records)


def _choose(reading: Reading, book: Any) -> tuple[str, Any]:
    """Take the sheet that the user names, the only one with data, or the only one with a known header."""
    names: list[str] = book.sheet_names
    if (wanted := reading.sheet) is not None:
        numbered = [name for n, name in enumerate(names, 1) if str(n) == wanted]
        candidates = [name for name in names if name.casefold() == wanted.casefold()] or numbered
        if not candidates:
            raise reading.error(f"has no sheet {shown(wanted)} (found: {listed(names)}). Correct --sheet.")
    else:
        from python_calamine import SheetTypeEnum, SheetVisibleEnum

        usual = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        candidates = [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == usual]
    loaded = {name: book.get_sheet_by_name(name) for name in candidates}
    sheets = {
        name: sample for name, sheet in loaded.items() if (sample := take_sample(_records(sheet, {}, {})))
    }
    if not sheets:
        raise reading.error(f"has no queries (sheets: {listed(names)}). For a hidden sheet, use --sheet.")
    chosen = list(sheets)
    if len(chosen) > 1:
        layouts = {name: find_layout(reading, sample) for name, sample in sheets.items()}
        known = [name for name in sheets if layouts[name].known]
        chosen = [
            name for name in known if has_wanted(reading, sheets[name][layouts[name].start][1])
        ] or known
        if len(chosen) != 1:
            raise reading.error(f"has several sheets ({listed(list(sheets))}). Choose with --sheet NAME.")
        others = listed([name for name in sheets if name != chosen[0]])
        reading.warn("sheets", f"only the sheet {shown(chosen[0])} was read, not {others}. See --sheet.")
    return chosen[0], loaded[chosen[0]]


def _records(sheet: Any, formats: _ByPlace, odd: _ByPlace) -> Iterator[Record]:
    if sheet.start is None:
        return
    for number, values in enumerate(sheet.iter_rows(), 1):
        for n, value in enumerate(values if odd else ()):
            if stored := odd.get((number, sheet.start[1] + n + 1)):
                values[n] = _as_stored(value, stored)
        cells = [value if type(value) is str else _cell(value) for value in values]
        for n, cell in enumerate(cells if formats else ()):
            # Rows start at the top, and columns at the first that is used.
            if type(cell) is SheetCell and (code := formats.get((number, sheet.start[1] + n + 1))):
                cell.formatted = formatted(cell.value, code)
                if cell.isdigit() and re.fullmatch(_PADDED, code):
                    cells[n] = cell.zfill(len(code))  # with its zeros it is text, like a typed id
        yield number, cells


def _as_stored(value: object, stored: str) -> object:
    if stored.startswith("#"):
        return value or stored
    with suppress(ValueError, OverflowError):
        if isinstance(value, time):  # a date before 1900
            return _DAY_ZERO + timedelta(seconds=round(float(stored) * 86400))
    return value


def _cell(value: object) -> SheetCell:
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, float) and not value.is_integer():
        cell = SheetCell(f"{value:.15g}")  # as many digits as a spreadsheet shows
    else:
        cell = SheetCell(str(value).upper() if isinstance(value, bool) else number_text(value))
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        value = int(value)
    cell.value, cell.formatted = value, None
    return cell
