"""Spreadsheets: xlsx, xlsb, xls and ods."""

import zipfile
import zlib
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from itertools import chain, dropwhile, islice
from typing import Any, BinaryIO
from xml.etree.ElementTree import ParseError

from querymill.config.options import shown
from querymill.sources.delimited import Record
from querymill.sources.layout import filled, find_layout
from querymill.sources.reading import SAMPLE_ROWS, Reading
from querymill.sources.rows import DateCell, number_text
from querymill.sources.tables import Table
from querymill.sources.xlsx import check_size, padded_cells
from querymill.stages.records import Row

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, KeyError, ParseError)


def read_workbook(reading: Reading, file: BinaryIO) -> Iterator[Row]:
    """Choose a sheet and return its rows. The sheet is held in memory."""
    import python_calamine as calamine

    try:
        archive = zipfile.ZipFile(file) if file.read(2) == b"PK" else None
        if archive:
            check_size(reading, archive)
        file.seek(0)
        with calamine.CalamineWorkbook.from_filelike(file) as book:
            name, sheet = _choose(reading, book)
        records = _records(sheet, padded_cells(archive, name) if archive else {})
    except calamine.PasswordError:
        raise reading.error("is protected by a password. Save a copy without one.") from None
    except (calamine.CalamineError, *_DAMAGE) as error:
        raise reading.error(f"cannot be read as a spreadsheet ({error}). Save it again, or as CSV.") from None
    reading.notes.append(f"sheet {shown(name)}")
    sample = _sample(records)
    return Table(reading, sample, find_layout(reading, sample)).rows(chain(sample, records))


def _choose(reading: Reading, book: Any) -> tuple[str, Any]:
    """Take the sheet that the user names, the only one with data, or the only one with a known header."""
    names: list[str] = book.sheet_names
    if (wanted := reading.sheet) is not None:
        numbered = [name for n, name in enumerate(names, 1) if str(n) == wanted]
        candidates = [name for name in names if name.casefold() == wanted.casefold()] or numbered
        if not candidates:
            raise reading.error(f"has no sheet {shown(wanted)} (found: {_listed(names)}). Correct --sheet.")
    else:
        from python_calamine import SheetTypeEnum, SheetVisibleEnum

        usual = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        candidates = [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == usual]
    loaded = {name: book.get_sheet_by_name(name) for name in candidates}
    sheets = {name: sample for name, sheet in loaded.items() if (sample := _sample(_records(sheet, {})))}
    if not sheets:
        raise reading.error(f"has no queries (sheets: {_listed(names)}). For a hidden sheet, use --sheet.")
    chosen = list(sheets)
    if len(chosen) > 1:
        chosen = [name for name, sample in sheets.items() if find_layout(reading, sample).known]
        if len(chosen) != 1:
            raise reading.error(f"has several sheets ({_listed(list(sheets))}). Choose with --sheet NAME.")
        others = _listed([name for name in sheets if name != chosen[0]])
        reading.warn("sheets", f"only the sheet {shown(chosen[0])} was read, not {others}. See --sheet.")
    return chosen[0], loaded[chosen[0]]


def _sample(records: Iterator[Record]) -> list[Record]:
    return list(islice(dropwhile(lambda record: not filled(record[1]), records), SAMPLE_ROWS))


def _records(sheet: Any, padded: dict[tuple[int, int], int]) -> Iterator[Record]:
    if sheet.start is None:
        return
    for number, values in enumerate(sheet.iter_rows(), 1):
        cells = [value if type(value) is str else _text(value) for value in values]
        if padded:
            for n, value in enumerate(values):  # rows start at the top, columns at the first that is used
                if type(value) in (int, float) and cells[n].isdigit():
                    cells[n] = cells[n].zfill(padded.get((number, sheet.start[1] + n + 1), 0))
        yield number, cells


def _text(cell: object) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, datetime) and cell.time() == time():
        cell = cell.date()
    if isinstance(cell, date | time | timedelta):
        return DateCell(cell)
    if isinstance(cell, float) and not cell.is_integer():
        return f"{cell:.15g}"  # as many digits as a spreadsheet shows
    return number_text(cell)


def _listed(names: list[str]) -> str:
    return ", ".join(map(shown, names[:12])) + (", …" if len(names) > 12 else "")
