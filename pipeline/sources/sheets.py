"""Spreadsheets: xlsx, xlsb, xls and ods.

Calamine reads the values. For an xlsx file, the sheet's own XML adds what calamine does not tell: number
formats, links, error values, and formulas that have no stored value.
"""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal
from functools import cached_property
from itertools import zip_longest
from typing import Any, BinaryIO
from xml.etree import ElementTree
from zipfile import ZipFile

import python_calamine as calamine

from querymill.sinks.export.sheet_xml import DAMAGE, WORKBOOK, Area, SheetXml, XmlCell, XmlRow, column_number
from querymill.sources.columns import listed
from querymill.sources.grid import read_grid, take_sample
from querymill.sources.header import find_layout, has_wanted
from querymill.sources.reading import (
    FREE_BYTES,
    MAX_RATIO,
    NO_STORED_VALUE,
    Reading,
    Record,
    SheetCell,
    Table,
    number_text,
)
from querymill.stages.text import shown

MAX_UNPACKED = 1 << 30
MAX_CELLS = 50_000_000  # from A1 to the farthest cell with a value; calamine holds them all in memory

_DAY_ZERO = datetime(1899, 12, 30)

_CELL = rb'<(?:\w+:)?c r="(%s)(\d{1,9})"[^>]*(?<!/)>'
_WIDE_CELL = re.compile(_CELL % b"[A-Z]{2,3}")
_LAST_CELL = re.compile(b"(?s).*" + _CELL % b"[A-Z]{1,3}")
_SHARED = re.compile(rb"""\st=["']s["'][^<>]*>\s*<(?:\w+:)?v>\s*(\d{1,10})""")
_UNUSUAL = rb"v>[-#]|[<:]f[\s/>]"  # in a row that has a negative number, an error or a formula

_BUILT_IN_FORMATS = {1: "0", 2: "0.00", 3: "#,##0", 4: "#,##0.00", 9: "0%", 10: "0.00%"}
_PADDED = re.compile("00+")  # the format of an id or a postcode
_NUMBER = re.compile(r"([$€£¥]?)(#,##)?(0{1,40})(?:\.(0{1,12}))?(%| ?[$€£¥]|)")
_DATE = re.compile(r"(?:(?:yyyy|yy|m{1,4}|d{1,4})[-/., ]{0,2}){1,4}")
_DATE_PARTS = {"yyyy": "%Y", "yy": "%y", "mmmm": "%B", "mmm": "%b", "mm": "%m"}
_DATE_PARTS |= {"dddd": "%A", "ddd": "%a", "dd": "%d"}


def read_workbook(reading: Reading, file: BinaryIO) -> Table:
    """Choose a sheet and return its rows. The sheet is held in memory."""
    try:
        content = file.read()
        archive = ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None
        if archive:
            _check_size(reading, archive)
        with calamine.CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
            name, sheet = _choose(reading, book)
        xml = SheetXml(archive, name) if archive and WORKBOOK in archive.namelist() else None
        records = _XlsxRows(reading, xml).completed(sheet) if xml else _records(sheet)
    except calamine.PasswordError:
        raise reading.error("is protected by a password. Save a copy without one.") from None
    except (calamine.CalamineError, *DAMAGE) as error:
        raise reading.error(f"cannot be read as a spreadsheet ({error}). Save it again, or as CSV.") from None
    reading.unit, reading.margin = "row", sheet.start[1] if sheet.start else 0
    reading.notes.append(f"sheet {shown(name)}")
    merges = [
        (top + 1, bottom + 1, range(left - reading.margin, right + 1 - reading.margin))
        for (top, left), (bottom, right) in sheet.merged_cell_ranges or ()
        if left >= reading.margin
    ]
    table = read_grid(reading, records, merges=merges)
    if xml:
        table.workbook = content, name
    return table


def _choose(reading: Reading, book: Any) -> tuple[str, Any]:
    """Take the sheet that the user names, the only one with data, or the only one with a known header."""
    names: list[str] = book.sheet_names
    if (wanted := reading.sheet) is not None:
        numbered = [name for n, name in enumerate(names, 1) if str(n) == wanted]
        candidates = [name for name in names if name.casefold() == wanted.casefold()] or numbered
        if not candidates:
            raise reading.error(f"has no sheet {shown(wanted)} (found: {listed(names)}). Correct --sheet.")
    else:
        usual = (calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible)
        candidates = [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == usual]
    loaded = {name: book.get_sheet_by_name(name) for name in candidates}
    sheets = {name: sample for name, sheet in loaded.items() if (sample := take_sample(_records(sheet)))}
    if len(names) == len(loaded) == 1:
        return loaded.popitem()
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


def _records(sheet: Any) -> Iterator[Record]:
    """Rows start at the top of the sheet, and columns at the first that is used."""
    for number, values in enumerate(sheet.iter_rows() if sheet.start else (), 1):
        yield number, [value if type(value) is str else _cell(value) for value in values]


def _cell(value: object) -> SheetCell:
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, float) and not value.is_integer():
        cell = SheetCell(f"{value:.15g}")  # as many digits as a spreadsheet shows
    else:
        cell = SheetCell(str(value).upper() if isinstance(value, bool) else number_text(value))
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        value = int(value)
    cell.value, cell.formatted, cell.link = value, None, None
    return cell


class _XlsxRows:
    """Completes calamine's cells from the XML. Only the rows that show a need for it are taken apart."""

    def __init__(self, reading: Reading, xml: SheetXml) -> None:
        self._reading, self._xml = reading, xml
        codes = (_BUILT_IN_FORMATS.get(f, "") if isinstance(f, int) else f for f in xml.number_formats())
        self._formats = {
            style: code
            for style, code in enumerate(map(_known, codes))
            if code and (reading.templated or _PADDED.fullmatch(code))
        }
        self._unusual = re.compile(b"|".join([_UNUSUAL, *(b' s="%d"' % style for style in self._formats)]))
        self._totals: dict[int, Area] = {}  # the Excel tables that have a totals row, by that row
        for table in map(xml.parse, xml.parts(xml.part, "table")):
            if table.get("totalsRowCount") == "1":
                area = Area.parse(table.get("ref", ""))
                self._totals[area.bottom] = area
        self._asks_for_calculation = xml.workbook.find("{*}calcPr[@fullCalcOnLoad='1']") is not None

    def completed(self, sheet: Any) -> Iterator[Record]:
        margin = sheet.start[1] if sheet.start else 0
        for record, row in zip_longest(_records(sheet), self._every_row()):
            cells = record[1] if record else []
            if row and (self._reading.wants_links or self._unusual.search(row.content)):
                for found in self._xml.cells(row):
                    if self._is_uncalculated(found):
                        message = f"a cell {NO_STORED_VALUE}. Until then it counts as empty."
                        self._reading.warn("formula", message, row.number)
                    if 0 <= (n := found.column - 1 - margin) < len(cells):
                        cells[n] = self._completed(cells[n], row.number, found)
            if record and (table := self._totals.get(record[0])):
                self._clear_totals(record, range(max(0, table.left - 1 - margin), table.right - margin))
            if record:
                yield record

    def _clear_totals(self, record: Record, columns: range) -> None:
        """Whatever its label says, which depends on Excel's language. A table beside it may go on."""
        line, cells = record
        if words := ", ".join(filter(None, cells[columns.start : columns.stop])):
            self._reading.warn("totals row", f"the totals row {shown(words)} was left out.", line)
        cells[:] = ["" if n in columns else cell for n, cell in enumerate(cells)]

    def _every_row(self) -> Iterator[XmlRow | None]:
        last = 0
        for row in self._xml.rows():
            yield from (None for _ in range(min(row.number, MAX_CELLS) - last - 1))
            yield row
            last = row.number

    def _is_uncalculated(self, found: XmlCell) -> bool:
        if not found.is_formula or b"is>" in found.content:
            return False
        if found.value == "0":  # XlsxWriter stores that for every formula, and asks for a calculation
            return self._asks_for_calculation and found.column not in self._calculated_columns
        return not (found.value or b"str" in found.attributes)

    @cached_property
    def _calculated_columns(self) -> set[int]:
        """Those in which some formula has a value, so that a 0 is one too."""
        cells = (cell for row in self._xml.rows() for cell in self._xml.cells(row))
        return {cell.column for cell in cells if cell.is_formula and cell.value not in ("", "0")}

    def _completed(self, cell: str, row: int, found: XmlCell) -> str:
        stored = found.value
        if self._is_uncalculated(found):
            cell = _cell("")
            cell.value = None
            return cell
        if stored.startswith("#") and not cell:  # calamine reads an error as an empty cell
            return stored
        if self._reading.wants_links and (link := self._xml.link(row, found)):
            cell = cell if isinstance(cell, SheetCell) else _cell(cell)
            cell.link = link
        if not isinstance(cell, SheetCell):
            return cell
        if stored.startswith("-") and isinstance(cell.value, time):  # and a date before 1900 as a time
            with suppress(ValueError, OverflowError):
                cell = _cell(_DAY_ZERO + timedelta(seconds=round(float(stored) * 86400)))
        if code := self._formats.get(found.style):
            cell.formatted = _formatted(cell.value, code)
            if cell.isdigit() and _PADDED.fullmatch(code):
                return cell.zfill(len(code))  # with its zeros it is text, like a typed id
        return cell


def _known(code: str) -> str | None:
    """A format code without its quoting and its cases for negative numbers, if `_formatted` can apply it."""
    code = re.sub(r'["\\]|_.|\[\$|-\w+\]|\]', "", code.partition(";")[0]).lower()
    return code if _NUMBER.fullmatch(code) or _DATE.fullmatch(code) else None


def _formatted(value: object, code: str) -> str | None:
    """The text for a value under a known code, with English names and separators."""
    if isinstance(value, date) and _DATE.fullmatch(code):
        bare = {"m": str(value.month), "d": str(value.day)}
        return re.sub("y+|m+|d+", lambda p: bare.get(p[0]) or value.strftime(_DATE_PARTS.get(p[0], "")), code)
    if isinstance(value, int | float) and abs(value) < 1e12 and (parts := _NUMBER.fullmatch(code)):
        before, grouped, digits, decimals, after = parts.groups("")
        number = Decimal(f"{abs(value):.15g}") * (100 if after == "%" else 1)
        number = number.quantize(Decimal(10) ** -len(decimals), ROUND_HALF_UP)
        text = format(number, ",f" if grouped else "f").zfill(len(digits) + len(decimals) + bool(decimals))
        return f"{'-' * (value < 0)}{before}{text}{after}"
    return None


def _check_size(reading: Reading, archive: ZipFile) -> None:
    """Refuse what would exhaust memory: calamine aborts the process when it cannot allocate."""
    parts = archive.infolist()
    if not any(part.filename.startswith("xl/") or part.filename == "content.xml" for part in parts):
        raise reading.error("is a zip archive or a document, not a spreadsheet. Give the list inside it.")
    packed, unpacked = sum(part.compress_size for part in parts), sum(part.file_size for part in parts)
    limit = min(MAX_UNPACKED, max(FREE_BYTES, packed * MAX_RATIO))
    if unpacked > limit:
        raise reading.error(f"unpacks to {unpacked >> 20:,} MiB, which is too much. Save it as CSV.")
    long = _long_strings(archive)
    for name in archive.namelist():
        if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
            continue
        rows, columns = 0, 26
        for xml in _pieces(archive, name):
            if last := _LAST_CELL.match(xml):
                rows = max(rows, int(last[2]))
            if long:  # calamine makes a copy of a shared string for each cell
                unpacked += sum(long.get(int(n), 0) for n in _SHARED.findall(xml))
            if unpacked > limit:
                raise reading.error(
                    f"repeats long texts in so many cells that it unpacks to over {limit >> 20:,} MiB. "
                    "Delete that column, or save the table as CSV."
                )
            columns = max([columns, *map(column_number, {letters for letters, _ in _WIDE_CELL.findall(xml)})])
        if rows * columns > MAX_CELLS:
            raise reading.error(
                f"a sheet spans {rows:,} rows and {columns:,} columns, over {MAX_CELLS:,} cells. "
                "Delete any stray cell far from the table, or save the table as CSV."
            )


def _long_strings(archive: ZipFile) -> dict[int, int]:
    """The size of each shared string that is longer than the cell that refers to it, by its number."""
    sizes: dict[int, int] = {}
    for name in archive.namelist():
        if name.lower() == "xl/sharedstrings.xml":
            with archive.open(name) as part:
                ends = (e for _, e in ElementTree.iterparse(part) if e.tag.rpartition("}")[2] == "si")
                for n, element in enumerate(ends):
                    if (size := sum(map(len, element.itertext()))) > 100:
                        sizes[n] = size
                    element.clear()
    return sizes


def _pieces(archive: ZipFile, name: str) -> Iterator[bytes]:
    """A part in pieces that overlap, so that a cell is whole in one of them."""
    with archive.open(name) as part:
        tail = b""
        while chunk := part.read(1 << 20):
            yield tail + chunk
            tail = chunk[-10_000:]
