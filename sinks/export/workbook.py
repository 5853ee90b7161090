"""The user's own workbook, with the export's columns beside its table.

Loading and saving a workbook with a library loses whatever that library does not know. So the new cells go
into the sheet's own XML, and every part of the file that they do not concern is copied as it is.
"""

import copy
import io
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, time
from itertools import chain, count, islice
from pathlib import Path
from typing import IO
from xml.sax.saxutils import escape, quoteattr
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from lxml import etree  # type: ignore[import-untyped]

from querymill.sinks.export import xlsx
from querymill.sinks.export.origin import Origin, SheetPlace
from querymill.sinks.export.sheet_xml import (
    DAMAGE,
    WORKBOOK,
    Area,
    Element,
    SheetXml,
    XmlCell,
    XmlRow,
    column_letters,
    relations_part,
)
from querymill.sinks.export.text import Values, free_name
from querymill.sinks.export.xlsx import Cell

_FIRST_OWN_FORMAT = 164  # lower numbers are built in
_RELATIONS = "http://schemas.openxmlformats.org/package/2006/relationships"
_NEW = b"<!--new-->"  # stands in for the new links, which would take ten times the memory as elements
_SPANS = re.compile(rb"""\sspans=["'][^"']*["']""")
_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
# The format fixes the order of a sheet's elements. These come before its links.
_BEFORE_LINKS = (
    *("sheetData", "sheetCalcPr", "sheetProtection", "protectedRanges", "scenarios", "autoFilter"),
    *("sortState", "dataConsolidate", "customSheetViews", "mergeCells", "phoneticPr"),
    *("conditionalFormatting", "dataValidations"),
)


def open_workbook(origin: Origin, notes: list[str]) -> "Workbook | None":
    """The copy that a run folder keeps. If it cannot be used, a note says why."""
    try:
        return Workbook(origin.workbook, origin.sheet) if origin.workbook and origin.sheet else None
    except (*DAMAGE, ValueError) as error:
        notes.append(f"The folder's copy of the workbook cannot be used ({error}), so this is a fresh sheet.")
        return None


class Workbook:
    def __init__(self, content: bytes, place: SheetPlace) -> None:
        self.place = place
        self.xml = SheetXml(ZipFile(io.BytesIO(content)), place.name)
        if damaged := self.xml.archive.testzip():
            raise ValueError(f"{damaged} is damaged")
        self._styles = _Styles(self.xml)
        macros = b"macroEnabled.main" in self.xml.archive.read("[Content_Types].xml")
        self.suffix = ".xlsm" if macros else ".xlsx"

    def with_own_formats(self, rows: Iterable[tuple[int, list[object]]], names: Sequence[str]) -> Values:
        """For a fresh sheet: give each row's first values the links and formats of these columns."""
        formats, sheet_rows = self.xml.number_formats(), self.xml.rows()
        positions = {self.place.columns[name]: n for n, name in enumerate(names)}
        row = XmlRow(0, b"", b"")
        for number, values in rows:
            while row.number < self.place.rows[number - 1]:
                row = next(sheet_rows)
            for cell in self.xml.cells(row):
                code = formats[cell.style] if cell.style < len(formats) else 0
                link = self.xml.link(row.number, cell)
                if (code or link) and (n := positions.get(cell.column)) is not None:
                    values[n] = Cell(values[n], link, code)
            yield values

    def write(self, path: Path, names: Sequence[str], rows: Iterable[tuple[int, list[object]]]) -> list[str]:
        """Add these columns, given each input row's number and values. Returns any notes."""
        rows = iter(rows)
        first = list(islice(rows, xlsx.MEASURED))
        edit = _Edit(self.xml, self.place, self._styles, names)
        edit.set_widths(xlsx.widths(edit.names, [values for _, values in first]))
        archive = self.xml.archive
        with tempfile.TemporaryFile() as sheet, path.open("wb") as file, ZipFile(file, "w") as written:
            edit.write_sheet(sheet, chain(first, rows))
            changed = {name: io.BytesIO(content) for name, content in edit.other_parts()}
            for name in dict.fromkeys([*archive.namelist(), *changed]):
                with sheet if name == self.xml.part else changed.get(name) or archive.open(name) as part:
                    _copy_part(written, name, part)
        return edit.notes + edit.limits.notes()


class _Edit:
    """The changes to one sheet. `area` is where the new cells go, from the header to the last row."""

    def __init__(self, xml: SheetXml, place: SheetPlace, styles: "_Styles", names: Sequence[str]) -> None:
        self._xml, self._place, self._frame = xml, place, xml.frame
        self._prefix = xml.prefix.decode()
        self._links: list[tuple[str, str]] = []  # each a cell and its URL
        self._header_style = 0
        self._day_zero = datetime(1899, 12, 30)
        if any(each.get("date1904") in ("1", "true") for each in xml.workbook.iterfind("{*}workbookPr")):
            self._day_zero = datetime(1904, 1, 1)
        self.names = list(names)
        self.notes: list[str] = []
        self.changed: dict[str, Element] = {}  # tables and the workbook's own part, by name
        self.limits = xlsx.Limits(links=len(self._frame.findall("{*}hyperlinks/*")))
        self.styles = styles
        tables = {part: xml.parse(part) for part in xml.parts(xml.part, "table")}
        self.area, headed = self._find_room([_area(table) for table in tables.values()])
        xlsx.check_size(0, self.area.right)
        for part, table in tables.items():
            self._widen_table(part, table)
        self._widen_filter(headed)
        self._widen(self._frame.iterfind("{*}dimension"))
        for link in self._frame.findall("{*}hyperlinks/*"):  # left on a cell that was emptied
            if _area(link).overlaps(self.area) and _area(link).left >= self.area.left:
                link.getparent().remove(link)
        self._note_placing(headed)

    def _find_room(self, tables: list[Area]) -> tuple[Area, set[int]]:
        """The first free columns right of those that were searched, and the columns that have a header."""
        place, used, headed = self._place, {self._place.last_read}, set[int]()
        top, bottom = place.header_row or place.rows[0], place.rows[-1]
        bottom = max([bottom, *(table.bottom for table in tables if table.top == top)])  # with its totals
        for area in (*tables, *map(_area, self._frame.iterfind("{*}mergeCells/*"))):
            if area.top <= bottom and area.bottom >= top:
                used.update(range(area.left, area.right + 1))
                headed.update(range(area.left, area.right + 1) if area.top <= top else ())
        header: list[XmlCell] = []
        for row in self._xml.rows():
            if top <= row.number <= bottom:
                cells = [cell for cell in self._xml.cells(row) if cell.content]
                used.update(cell.column for cell in cells)
                header = cells if row.number == top else header
        width = len(self.names)  # and one more column, to keep them apart from anything beyond
        ends = (n for n in sorted(used) if used.isdisjoint(range(n + 1, n + width + 2)))
        last = next(n for n in ends if n >= place.last_read)
        self._header_style = next((cell.style for cell in reversed(header) if cell.column <= last), 0)
        headed.update(cell.column for cell in header)
        return Area(top, last + 1, bottom, last + width), headed

    def _widen_table(self, part: str, table: Element) -> None:
        """An Excel table takes the columns in, unless a query fills it, whose fields would not match."""
        old, columns = _area(table), table.find("{*}tableColumns")
        if (old.top, old.right + 1) != (self._place.header_row, self.area.left) or (
            table.get("tableType", "worksheet") != "worksheet" or table.get("headerRowCount") == "0"
        ):
            return
        taken = {column.get("name", "").casefold() for column in columns}  # Excel ignores their case
        ids = count(max(int(column.get("id", 0)) for column in columns) + 1)
        for n, name in enumerate(self.names):
            taken.add(free := free_name(name.casefold(), taken))
            if underscores := len(free) - len(name.casefold()):
                self.names[n] += "_" * underscores
                self.notes.append(
                    f'Your table has a column like "{name}", so the new one is "{self.names[n]}".'
                )
            _child(columns, "tableColumn", id=str(next(ids)), name=_xml_text(self.names[n]))
        columns.set("count", str(len(columns)))
        self._widen([table, *table.iter("{*}autoFilter", "{*}sortState")])
        self.changed[part] = table

    def _widen_filter(self, headed: set[int]) -> None:
        """Sorting by a filter moves only its own columns, and would part the new ones from their rows."""
        for element in self._frame.findall("{*}autoFilter"):
            old = _area(element)
            between = range(old.right + 1, self.area.left)
            if old.top != self.area.top or old.left >= self.area.left or not headed.issuperset(between):
                return
            sorts = (each for each in self._frame.iter("{*}sortState") if _area(each).overlaps(old))
            self._widen([element, *sorts])
            for name in self._xml.workbook.iterfind("{*}definedNames/*[@name='_xlnm._FilterDatabase']"):
                if name.get("localSheetId") == str(self._xml.position):
                    cells = re.sub("([A-Z]+)", r"$\1$", element.get("ref"))
                    name.text = f"{(name.text or '').rpartition('!')[0]}!{cells}"
                    self.changed[WORKBOOK] = self._xml.workbook

    def _widen(self, elements: Iterable[Element]) -> None:
        for element in elements:
            old = _area(element)
            element.set("ref", str(old._replace(right=max(old.right, self.area.right))))

    def _note_placing(self, headed: set[int]) -> None:
        area = self.area
        columns = f"{column_letters(area.left)} to {column_letters(area.right)}"
        if not self._place.header_row:
            self.notes.append(
                f"The sheet has no header. Its new columns, {columns}, are {', '.join(self.names)}."
            )
        elif not headed.issuperset(range(self._place.last_read, area.left)):
            self.notes.append(f"The new columns are {columns}, past what stands beside the table.")
        if any(map(area.overlaps, self._drawings())):
            self.notes.append(f"A chart or picture lies over the new columns, {columns}. Drag it aside.")

    def _drawings(self) -> Iterator[Area]:
        """The cells under each chart or picture, or the one at its corner if the file tells no more."""
        for drawing in map(self._xml.parse, self._xml.parts(self._xml.part, "drawing")):
            for anchor in drawing:
                across = [int(each.text) + 1 for each in anchor.iterfind("*/{*}col")]
                down = [int(each.text) + 1 for each in anchor.iterfind("*/{*}row")]
                if across and down:
                    yield Area(down[0], across[0], down[-1], across[-1])

    def set_widths(self, widths: Sequence[float]) -> None:
        """A `col` element may span many columns, so any that reaches the new ones is cut around them."""
        left, right = self.area.left, self.area.right
        if (columns := self._frame.find("{*}cols")) is None:
            self._frame.find("{*}sheetData").addprevious(columns := _child(self._frame, "cols"))
        spans = [(n, n, {"width": str(width), "customWidth": "1"}) for n, width in enumerate(widths, left)]
        for column in columns:
            first, last = int(column.get("min")), int(column.get("max"))
            spans.append((first, min(last, left - 1), dict(column.attrib)))
            spans.append((max(first, right + 1), last, dict(column.attrib)))
        columns.clear()
        for first, last, attributes in sorted(spans, key=lambda span: span[0]):
            if first <= last:
                _child(columns, "col", **attributes | {"min": str(first), "max": str(last)})

    def write_sheet(self, file: IO[bytes], rows: Iterator[tuple[int, list[object]]]) -> None:
        prefix, marker = self._xml.prefix, b"<%ssheetData/>" % self._xml.prefix
        file.write(_serialised(self._frame).partition(marker)[0] + b"<%ssheetData>" % prefix)
        placed = ((self._place.rows[number - 1], values) for number, values in rows)
        line, values = next(placed, (0, []))
        for row in self._xml.rows():
            attributes, content = _SPANS.sub(b"", row.attributes), row.content
            if row.number == self._place.header_row:
                content = self._with_cells(row, self.names)
            elif row.number == line:
                content = self._with_cells(row, values)
                line, values = next(placed, (0, []))
            file.write(b"<%srow%s>%s</%srow>" % (prefix, attributes, content, prefix))
        assert not line, "a row of the list is not in its sheet"
        file.write(b"</%ssheetData>" % prefix + self._tail(marker))

    def _with_cells(self, row: XmlRow, values: Sequence[object]) -> bytes:
        """The row's content, with new cells in the place of any that had only a style."""
        cells = list(self._xml.cells(row))
        before = [cell for cell in cells if cell.column < self.area.left] or [XmlCell(0, b"", b"", 0, 0)]
        after = next((cell.start for cell in cells if cell.column > self.area.right), cells[-1].end)
        neighbours = (before[0].style, before[-1].style)
        new = "".join(
            [
                self._cell(row.number, column, value, neighbours)
                for column, value in enumerate(values, self.area.left)
            ]
        )
        return row.content[: before[-1].end] + new.encode() + row.content[after:]

    def _cell(self, row: int, column: int, given: object, neighbours: tuple[int, int]) -> str:
        p, place = self._prefix, f"{column_letters(column)}{row}"
        value, link, code, to_check = self.limits.fit(row, column, given)
        if link:
            self._links.append((place, link))
        if row == self._place.header_row:
            style = self._header_style
        else:
            style = self.styles.beside(*neighbours, code, link=bool(link), to_check=to_check)
        start = f'<{p}c r="{place}" s="{style}"'
        if value is None:
            return f"{start}/>"
        if isinstance(value, str):
            text = f'<{p}t xml:space="preserve">{escape(_xml_text(value))}</{p}t>'
            return f'{start} t="inlineStr"><{p}is>{text}</{p}is></{p}c>'
        if isinstance(value, bool):
            return f'{start} t="b"><{p}v>{value:d}</{p}v></{p}c>'
        if isinstance(value, time):
            value = datetime.combine(self._day_zero, value)
        if isinstance(value, date):
            moment = value if isinstance(value, datetime) else datetime.combine(value, time())
            value = (moment - self._day_zero).total_seconds() / 86400
        return f"{start}><{p}v>{value}</{p}v></{p}c>"

    def _tail(self, marker: bytes) -> bytes:
        links = self._frame.find("{*}hyperlinks")
        if links is not None and not (len(links) or self._links):  # the format forbids an empty one
            self._frame.remove(links)
        if self._links:
            if links is None:
                last = [each for each in self._frame if etree.QName(each).localname in _BEFORE_LINKS][-1]
                last.addnext(links := _child(self._frame, "hyperlinks"))
            links.append(etree.Comment("new"))
        start = f'<{self._prefix}hyperlink xmlns:r="{etree.QName(self._xml.id_attribute).namespace}"'
        new = "".join(f'{start} ref="{place}" r:id="{id}"/>' for id, (place, _) in self._identified())
        return _serialised(self._frame).partition(marker)[2].replace(_NEW, new.encode())

    def other_parts(self) -> Iterator[tuple[str, bytes]]:
        """The parts that have changed with the sheet, once that is written."""
        for name, root in (*self.changed.items(), (self.styles.part, self.styles.root)):
            yield name, _serialised(root)
        name = relations_part(self._xml.part)
        if name in self._xml.archive.NameToInfo:
            relations = self._xml.parse(name)
        else:
            relations = etree.Element(f"{{{_RELATIONS}}}Relationships", nsmap={None: _RELATIONS})
        relations.append(etree.Comment("new"))
        kind = f"{etree.QName(self._xml.id_attribute).namespace}/hyperlink"
        prefix = f"{relations.prefix}:" if relations.prefix else ""
        start = f'<{prefix}Relationship Type="{kind}" TargetMode="External"'
        new = "".join(f'{start} Id="{id}" Target={quoteattr(url)}/>' for id, (_, url) in self._identified())
        yield name, _serialised(relations).replace(_NEW, new.encode())

    def _identified(self) -> Iterator[tuple[str, tuple[str, str]]]:
        """Each new link, with an id that the sheet does not use yet."""
        taken = self._xml.related(self._xml.part)
        return zip((id for n in count(1) if (id := f"rId{n}") not in taken), self._links, strict=False)


class _Styles:
    """Adds the styles of new cells to the workbook's own, which keep their numbers."""

    def __init__(self, xml: SheetXml) -> None:
        self.part = next(iter(xml.parts(WORKBOOK, "styles")), "xl/styles.xml")
        self.root = xml.parse(self.part)
        self._own, self._fonts = self.root.findall("{*}cellXfs/*"), self.root.findall("{*}fonts/*")
        if not (self._own and self._fonts and self.root.findall("{*}fills/*")):
            raise ValueError("it has no styles")
        self._known: dict[tuple[object, ...], int] = {}
        self._added: dict[bytes, str] = {}

    def beside(self, first: int, last: int, code: str | int, *, link: bool, to_check: bool) -> int:
        """The style of a new cell, in a row whose own first and last cells have these."""
        key = (first, last, code, link, to_check)
        if key not in self._known:
            self._known[key] = int(
                self._derive(_nth(self._own, first), _nth(self._own, last), code, link, to_check)
            )
        return self._known[key]

    def _derive(self, first: Element, last: Element, code: str | int, link: bool, to_check: bool) -> str:
        """It has its neighbour's typeface and border, and its colours if the fill is the whole row's."""
        fill_id = last.get("fillId", "0") if first.get("fillId") == last.get("fillId") else "0"
        coloured = fill_id != "0" and not (to_check or link)  # so that text on a dark row can be read
        kept = ("sz", "name", "family", "scheme", *["color"] * coloured)
        font = copy.deepcopy(_nth(self._fonts, int(last.get("fontId", 0))))
        font[:] = [each for each in font if etree.QName(each).localname in kept]
        if link:
            font.insert(0, _child(font, "u"))
            font.insert(len(font.findall("{*}sz")) + 1, _child(font, "color", rgb=f"FF{xlsx.LINK_COLOUR}"))
        if to_check:
            pattern = _child(fill := _like(self.root, "fill"), "patternFill", patternType="solid")
            _child(pattern, "fgColor", rgb=f"FF{xlsx.CHECK_COLOUR}")
            fill_id = self._add("fills", fill)
        style = _like(
            self.root,
            "xf",
            numFmtId=self._format_id(code),
            fontId=self._add("fonts", font),
            fillId=fill_id,
            borderId=last.get("borderId", "0"),
            applyNumberFormat="1",
            applyFont="1",
            applyFill="1",
            applyBorder="1",
        )
        for alignment in last.iterfind("{*}alignment[@vertical]"):
            style.set("applyAlignment", "1")
            _child(style, "alignment", vertical=alignment.get("vertical"))
        return self._add("cellXfs", style)

    def _format_id(self, code: str | int) -> str:
        if isinstance(code, int):
            return str(code)
        if (formats := self.root.find("{*}numFmts")) is None:
            self.root.insert(0, formats := _like(self.root, "numFmts"))
        ids = {each.get("formatCode"): str(each.get("numFmtId")) for each in formats}
        if code not in ids:
            taken = (int(each.get("numFmtId")) + 1 for each in self.root.iter("{*}numFmt"))
            ids[code] = str(max([_FIRST_OWN_FORMAT, *taken]))
            self._add("numFmts", _like(self.root, "numFmt", numFmtId=ids[code], formatCode=code))
        return ids[code]

    def _add(self, list_name: str, element: Element) -> str:
        """Append an element to one of the lists, unless it was added before, and return its number."""
        if (key := etree.tostring(element)) not in self._added:
            (elements := self.root.find(f"{{*}}{list_name}")).append(element)
            elements.set("count", str(len(elements)))
            self._added[key] = str(len(elements) - 1)
        return self._added[key]


def _nth(elements: list[Element], n: int) -> Element:
    """Spreadsheets take a style that is not there for the first."""
    return elements[n if n < len(elements) else 0]


def _like(other: Element, tag: str, **attributes: str) -> Element:
    """A new element in the namespace of another."""
    return other.makeelement(etree.QName(etree.QName(other).namespace, tag), attributes)


def _child(parent: Element, tag: str, **attributes: str) -> Element:
    parent.append(element := _like(parent, tag, **attributes))
    return element


def _area(element: Element) -> Area:
    return Area.parse(element.get("ref", ""))


def _xml_text(text: str) -> str:
    """Spreadsheets write what XML cannot hold as _x0007_, and so have to escape that form too."""
    return _NOT_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def _serialised(root: Element) -> bytes:
    return bytes(etree.tostring(root, xml_declaration=True, encoding="UTF-8", standalone=True))


def _copy_part(archive: ZipFile, name: str, part: IO[bytes]) -> None:
    """Given its size, only a part of over 2 GiB is stored as Zip64, which not every spreadsheet reads."""
    entry = ZipInfo(name)
    entry.compress_type, entry.file_size = ZIP_DEFLATED, part.seek(0, io.SEEK_END)
    part.seek(0)
    with archive.open(entry, "w") as stored:
        shutil.copyfileobj(part, stored)
