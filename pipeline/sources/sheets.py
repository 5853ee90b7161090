"""Spreadsheets: xlsx, xlsb, xls and ods."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from itertools import chain, islice
from typing import Any, BinaryIO

from querymill.sources.delimited import Record
from querymill.sources.layout import filled, find_layout
from querymill.sources.reading import FREE_BYTES, MAX_RATIO, SAMPLE_ROWS, Reading
from querymill.sources.roles import shown
from querymill.sources.rows import DateCell, number_text
from querymill.sources.tables import Table
from querymill.stages.records import Row

MAX_UNPACKED = 1 << 30
MAX_CELLS = 50_000_000  # from A1 to the farthest cell with a value; calamine holds them all in memory
_WIDE_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]{2,3})\d+"[^>]*(?<!/)>')
_LAST_CELL = re.compile(rb'.*<(?:\w+:)?c r="[A-Z]+(\d{1,9})"[^>]*(?<!/)>', re.DOTALL)


def read_workbook(reading: Reading, file: BinaryIO) -> Iterator[Row]:
    import python_calamine as calamine

    try:
        _check_archive(reading, file)
        file.seek(0)
        with calamine.CalamineWorkbook.from_filelike(file) as book:
            name, sample, rest = _choose(reading, book)
    except calamine.PasswordError:
        raise reading.error("is protected by a password. Save a copy without one.") from None
    except (calamine.CalamineError, zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise reading.error(f"cannot be read as a spreadsheet ({error}). Save it again, or as CSV.") from None
    reading.notes.append(f"sheet {shown(name)}")
    return Table(reading, sample, find_layout(reading, sample)).rows(chain(sample, rest))


def _choose(reading: Reading, book: Any) -> tuple[str, list[Record], Iterator[Record]]:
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
    sheets = {}
    for name in candidates:
        records = _records(book.get_sheet_by_name(name))
        first = next((record for record in records if filled(record[1])), None)
        if first:
            sheets[name] = [first, *islice(records, SAMPLE_ROWS)], records
    if not sheets:
        raise reading.error(f"has no queries (sheets: {_listed(names)}). For a hidden sheet, use --sheet.")
    chosen = list(sheets)
    if len(chosen) > 1:
        chosen = [name for name, (sample, _) in sheets.items() if find_layout(reading, sample).known]
        if len(chosen) != 1:
            raise reading.error(f"has several sheets ({_listed(list(sheets))}). Choose with --sheet NAME.")
        others = _listed([name for name in sheets if name != chosen[0]])
        reading.warn("sheets", f"only the sheet {shown(chosen[0])} was read, not {others}. See --sheet.")
    return chosen[0], *sheets[chosen[0]]


def _records(sheet: Any) -> Iterator[Record]:
    if sheet.start is None:
        return
    for number, cells in enumerate(sheet.iter_rows(), 1):
        yield number, [cell if type(cell) is str else _text(cell) for cell in cells]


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


def _check_archive(reading: Reading, file: BinaryIO) -> None:
    """Refuse what would exhaust memory: calamine aborts the process when it cannot allocate."""
    if file.read(2) != b"PK":
        return
    with zipfile.ZipFile(file) as archive:
        parts = archive.infolist()
        if not any(part.filename.startswith("xl/") or part.filename == "content.xml" for part in parts):
            raise reading.error("is a zip archive or a document, not a spreadsheet. Give the list inside it.")
        packed, unpacked = sum(part.compress_size for part in parts), sum(part.file_size for part in parts)
        if unpacked > min(MAX_UNPACKED, max(FREE_BYTES, packed * MAX_RATIO)):
            raise reading.error(f"unpacks to {unpacked >> 20:,} MiB, which is too much. Save it as CSV.")
        for part in parts:
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", part.filename):
                with archive.open(part) as sheet:
                    rows, columns = _extent(iter(lambda: sheet.read(1 << 20), b""))
                if rows * columns > MAX_CELLS:
                    raise reading.error(
                        f"a sheet spans {rows:,} rows and {columns:,} columns, over {MAX_CELLS:,} cells. "
                        "Delete any stray cell far from the table, or save the table as CSV."
                    )
            elif part.filename == "xl/styles.xml" and re.search(rb'formatCode="00+"', archive.read(part)):
                reading.warn(
                    "zeros",
                    "some cells show leading zeros only through their format, and are read without them. "
                    "If they are ids or queries, save the sheet as CSV.",
                )


def _extent(chunks: Iterator[bytes]) -> tuple[int, int]:
    rows, columns, tail = 0, 26, b""
    for chunk in chunks:
        xml, tail = tail + chunk, chunk[-200:]
        if last := _LAST_CELL.match(xml):
            rows = max(rows, int(last[1]))
        for letters in set(_WIDE_CELL.findall(xml)):
            columns = max(columns, sum((c - 64) * 26**n for n, c in enumerate(reversed(letters))))
    return rows, columns


def _listed(names: list[str]) -> str:
    return ", ".join(map(shown, names[:12])) + (", …" if len(names) > 12 else "")
