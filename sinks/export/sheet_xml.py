"""One sheet of an xlsx file, read from its own XML: its rows as bytes, and its styles and links.

An xlsx file is a zip of XML parts that refer to each other through `_rels` files. A sheet's rows may run to
hundreds of MB, so they are streamed and cut up with patterns. All that stands around them is parsed.
"""

import html
import posixpath
import re
import zlib
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeAlias
from zipfile import BadZipFile, ZipFile

from lxml import etree  # type: ignore[import-untyped]

Element: TypeAlias = Any  # of lxml

WORKBOOK = "xl/workbook.xml"
DAMAGE = (BadZipFile, zlib.error, EOFError, OSError, RuntimeError, KeyError, SyntaxError)

_BLOCK = 1 << 20
_ROWS_START = re.compile(rb"<((?:\w+:)?)sheetData\s*(/?)>")
_ROW_NUMBER = re.compile(rb"""\sr=["'](\d+)""")
_COLUMN = re.compile(rb"""\sr=["']([A-Z]{1,3})""")
_STYLE = re.compile(rb"""\ss=["'](\d+)""")
_VALUE = re.compile(rb"<(?:\w+:)?v>([^<]*)")
_FORMULA = re.compile(rb"<(?:\w+:)?f[\s/>]")
_LINK_FORMULA = re.compile(r'>=?HYPERLINK\("((?:[^"]|"")+)"\s*[,)]')
_WHOLE_COLUMNS = re.compile(r"^(\$?[A-Z]+):(\$?[A-Z]+)$")
_REFERENCE = re.compile(r"\$?([A-Z]{1,3})\$?(\d{1,7})")


class Area(NamedTuple):
    """A rectangle of cells. Rows and columns count from 1, and both ends are inside."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def parse(cls, reference: str) -> "Area":
        """From "B2:D9", "B2" or "B:D". Anything else is an area that holds no cell."""
        reference = _WHOLE_COLUMNS.sub(r"\g<1>1:\g<2>1048576", reference)
        corners = _REFERENCE.findall(reference) or [("", "0")]
        (left, top), (right, bottom) = corners[0], corners[-1]
        return cls(int(top), column_number(left.encode()), int(bottom), column_number(right.encode()))

    def overlaps(self, other: "Area") -> bool:
        rows = self.top <= other.bottom and other.top <= self.bottom
        return rows and self.left <= other.right and other.left <= self.right

    def __str__(self) -> str:
        return f"{column_letters(self.left)}{self.top}:{column_letters(self.right)}{self.bottom}"


class XmlCell(NamedTuple):
    column: int
    attributes: bytes
    content: bytes  # empty in a cell that has only a style
    start: int  # where it stands in its row's content
    end: int

    @property
    def style(self) -> int:
        return int(found[1]) if (found := _STYLE.search(self.attributes)) else 0

    @property
    def value(self) -> str:
        return found[1].decode(errors="replace") if (found := _VALUE.search(self.content)) else ""

    @property
    def is_formula(self) -> bool:
        return bool(_FORMULA.search(self.content))


class XmlRow(NamedTuple):
    number: int
    attributes: bytes
    content: bytes


class SheetXml:
    """Raises one of `DAMAGE` if a part is missing or damaged."""

    def __init__(self, archive: ZipFile, name: str) -> None:
        self.archive = archive
        self.workbook = self.parse(WORKBOOK)
        sheets = {sheet.get("name"): (n, sheet) for n, sheet in enumerate(self.workbook.find("{*}sheets"))}
        self.position, sheet = sheets[name]
        # The attribute by which one part names another, with its namespace.
        self.id_attribute: str = {key.rpartition("}")[2]: key for key in sheet.attrib}["id"]
        self.part = self.related(WORKBOOK)[sheet.get(self.id_attribute)][1]
        head, tail, prefix = self._around_rows()
        self.prefix = prefix  # of the tags, such as b"x:"
        self.frame = _parse(b"%s<%ssheetData/>%s" % (head, prefix, tail))  # the sheet without its rows
        self._rows_at = len(head)
        self._cell = re.compile(rb"(?s)<%sc(\s[^>]*?|)(?:/>|>(.*?)</%sc>)" % (prefix, prefix))

    def parse(self, part: str) -> Element:
        return _parse(self.archive.read(part))

    def related(self, part: str, kind: str = "") -> dict[str, tuple[str, str]]:
        """What a part refers to, by id: the kind (such as "table"), and the other part's name or a URL."""
        found = {}
        for link in self.parse(rels) if (rels := relations_part(part)) in self.archive.NameToInfo else ():
            its_kind, target = link.get("Type", "").rpartition("/")[2], link.get("Target", "")
            if link.get("TargetMode") != "External":
                target = posixpath.normpath(posixpath.join("/", posixpath.dirname(part), target)).lstrip("/")
            if kind in ("", its_kind):
                found[link.get("Id", "")] = its_kind, target
        return found

    def parts(self, part: str, kind: str) -> list[str]:
        """The parts of one kind that `part` refers to."""
        return [name for _, name in self.related(part, kind).values() if name in self.archive.NameToInfo]

    def rows(self) -> Iterator[XmlRow]:
        """The rows that the file has, in order. It has none for a row that is empty and has no style."""
        opening = re.compile(rb"<%srow(\s[^>]*?|)(/?)>" % self.prefix)
        closing, number, rest = b"</%srow>" % self.prefix, 0, b""
        with self.archive.open(self.part) as part:
            part.read(self._rows_at)
            while (block := part.read(_BLOCK)) or rest:
                pieces = (rest + block).split(closing)
                rest = pieces.pop() if block else b""
                for piece in pieces:
                    for start in opening.finditer(piece):
                        number = int(found[1]) if (found := _ROW_NUMBER.search(start[1])) else number + 1
                        yield XmlRow(number, start[1], b"" if start[2] else piece[start.end() :])

    def cells(self, row: XmlRow) -> Iterator[XmlCell]:
        column = 0
        for cell in self._cell.finditer(row.content):
            column = column_number(found[1]) if (found := _COLUMN.search(cell[1])) else column + 1
            yield XmlCell(column, cell[1], cell[2] or b"", *cell.span())

    def number_formats(self) -> list[str | int]:
        """For each style, its format's code, or the number of a format that spreadsheets have built in."""
        for styles in map(self.parse, self.parts(WORKBOOK, "styles")):
            codes = {each.get("numFmtId"): each.get("formatCode") for each in styles.iterfind("{*}numFmts/*")}
            ids = [style.get("numFmtId", "0") for style in styles.iterfind("{*}cellXfs/*")]
            return [codes.get(id) or (int(id) if id.isdecimal() else 0) for id in ids]
        return []

    def link(self, row: int, cell: XmlCell) -> str | None:
        """The URL that a click on the cell opens."""
        if b"HYPERLINK(" in cell.content:
            found = _LINK_FORMULA.search(html.unescape(cell.content.decode(errors="replace")))
            return found[1].replace('""', '"') if found else None
        return self._links.get((row, cell.column))

    @cached_property
    def _links(self) -> dict[tuple[int, int], str]:
        urls, links = self.related(self.part, "hyperlink"), {}
        for link in self.frame.iterfind("{*}hyperlinks/*"):
            if found := urls.get(link.get(self.id_attribute)):
                anchor = f"#{link.get('location')}" if link.get("location") else ""
                links[Area.parse(link.get("ref", ""))[:2]] = found[1] + anchor
        return links

    def _around_rows(self) -> tuple[bytes, bytes, bytes]:
        """What stands before and after the rows, and the prefix of the tags."""
        with self.archive.open(self.part) as part:
            data = b""
            while not (start := _ROWS_START.search(data)):
                if not (block := part.read(max(_BLOCK, len(data)))):
                    raise SyntaxError(f"{self.part} has no rows")
                data += block
            head, data = data[: start.start()], data[start.end() :]
            closing = b"" if start[2] else b"</%ssheetData>" % start[1]
            while (end := data.find(closing)) < 0:
                if not (block := part.read(_BLOCK)):
                    raise SyntaxError(f"{self.part} is cut short")
                data = data[-len(closing) :] + block
            return head, data[end + len(closing) :] + part.read(), start[1]


def relations_part(part: str) -> str:
    folder, name = posixpath.split(part)
    return f"{folder}/_rels/{name}.rels"


@cache
def column_number(letters: bytes) -> int:
    return 26 * column_number(letters[:-1]) + letters[-1] - ord("A") + 1 if letters else 0


@cache
def column_letters(number: int) -> str:
    return column_letters((number - 1) // 26) + chr(ord("A") + (number - 1) % 26) if number else ""


def _parse(xml: bytes) -> Element:
    return etree.fromstring(xml, etree.XMLParser(resolve_entities=False, remove_comments=True))
