"""What calamine does not tell about an xlsx file: its size before it is loaded, its formats and errors."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from xml.etree import ElementTree
from zipfile import ZipFile

from querymill.sources.formats import BUILT_IN, known
from querymill.sources.reading import FREE_BYTES, MAX_RATIO, Reading

MAX_UNPACKED = 1 << 30
MAX_CELLS = 50_000_000  # from A1 to the farthest cell with a value; calamine holds them all in memory

_CELL = rb'<(?:\w+:)?c r="(%s)(\d{1,9})"%s[^>]*(?<!/)>'
_WIDE_CELL = re.compile(_CELL % (b"[A-Z]{2,3}", b""))
_SHARED = re.compile(rb"""\st=["']s["'][^<>]*>\s*<(?:\w+:)?v>\s*(\d{1,10})""")
_ODD_VALUE = re.compile(
    _CELL % (b"[A-Z]{1,3}", b"") + rb"\s*(?:<(?:\w+:)?f\b[^<]*(?:</[^>]*>)?\s*)?<(?:\w+:)?v>(#[^<]+|-[\d.]+)<"
)
_LAST_CELL = re.compile(b"(?s).*" + _CELL % (b"[A-Z]{1,3}", b""))


def check_size(reading: Reading, archive: ZipFile) -> None:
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
            columns = max([columns, *map(_column, {letters for letters, _ in _WIDE_CELL.findall(xml)})])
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


def cell_formats(archive: ZipFile, sheet: str, wanted: str) -> dict[tuple[int, int], str]:
    """The format of each cell whose code is known and matches `wanted`, by row and column from 1."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    root = ElementTree.fromstring(archive.read("xl/styles.xml"))
    codes = {form.get("numFmtId", ""): form.get("formatCode", "") for form in root.iterfind("{*}numFmts/*")}
    ids = (style.get("numFmtId", "") for style in root.iterfind("{*}cellXfs/*"))
    styles = {b"%d" % n: known(codes.get(id) or BUILT_IN.get(id, "")) for n, id in enumerate(ids)}
    formats = {style: code for style, code in styles.items() if code and re.fullmatch(wanted, code)}
    if not formats:
        return {}
    cell = re.compile(_CELL % (b"[A-Z]{1,3}", b'[^>]* s="(%s)"' % b"|".join(formats)))
    return {
        (int(row), _column(letters)): formats[style]
        for xml in _pieces(archive, _part(archive, sheet))
        for letters, row, style in cell.findall(xml)
    }


def odd_values(archive: ZipFile, sheet: str) -> dict[tuple[int, int], str]:
    """Error values, which calamine reads as empty, and negative numbers, which as dates it reads as times."""
    if (part := _part(archive, sheet)) not in archive.namelist():
        return {}
    return {
        (int(row), _column(letters)): value.decode(errors="replace")
        for xml in _pieces(archive, part)
        if b"v>#" in xml or b"v>-" in xml
        for letters, row, value in _ODD_VALUE.findall(xml)
    }


def _part(archive: ZipFile, sheet: str) -> str:
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/*")
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    ids = [v for s in sheets if s.get("name") == sheet for key, v in s.items() if key.endswith("}id")]
    target = next((link.get("Target", "") for link in links if link.get("Id") in ids), "")
    return str(PurePosixPath("/xl", target)).lstrip("/")


def _pieces(archive: ZipFile, name: str) -> Iterator[bytes]:
    """A part in pieces that overlap, so that a cell with its formula is whole in one of them."""
    with archive.open(name) as part:
        tail = b""
        while chunk := part.read(1 << 20):
            yield tail + chunk
            tail = chunk[-10_000:]


def _column(letters: bytes) -> int:
    return 26 * _column(letters[:-1]) + letters[-1] - 64 if letters else 0
