"""Query lists, read from files, pipes and Python objects. Start at `open_source`. Everything here blocks.

A reader turns its format into a `Table` of named cells, and `rows` turns that into checked searches:

    text (bytes to lines) → delimited (CSV, plain lists) → header (finds the table) → grid (reads its rows)
                          → documents (JSON, XML) → objects (mappings, Arrow and Parquet)
    sheets (spreadsheets) → header → grid

`columns` decides which column has which role, `templates` makes queries of several columns, and `reading`
holds what they all share.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain, count
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, Self

from querymill.sources.columns import warn_of_merged_rows
from querymill.sources.delimited import read_lines
from querymill.sources.documents import looks_like_json, looks_like_markup, read_json, read_markup
from querymill.sources.objects import read_arrow, read_frame, read_items, read_iterable, read_parquet
from querymill.sources.reading import FORMATS, Reading, Table
from querymill.sources.rows import to_rows
from querymill.sources.templates import RowSearches, Templates
from querymill.sources.text import CHUNK, ByteStream, TextStream
from querymill.stages.errors import InputError
from querymill.stages.records import Row
from querymill.stages.text import printable, shown, storable

if TYPE_CHECKING:
    from querymill.sinks.export.origin import Origin

__all__ = ["FORMATS", "RowSource", "Templates", "open_source", "search_reader"]

_FOREIGN = {
    rb"%PDF-\d": "a PDF",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|\x1f\x8b|(?s:.{257})ustar[\0 ]": "an archive",
    rb"SQLite format 3\0|(?s:.{8})DUCK[\0-\xff]\0": "a database",
    rb"\{\\rtf": "rich text",
    rb"version https://git-lfs": "a Git LFS pointer",
}


class RowSource:
    """One `Row` for each search of a query list, to be iterated once."""

    def __init__(self, reading: Reading, table: Table, searches: RowSearches, stack: ExitStack) -> None:
        self._reading, self._stack = reading, stack
        rows = warn_of_merged_rows(reading, table, to_rows(reading, table, searches))
        self._searches = searches
        self._lines: list[int] = []  # of each input row, where an export will need them
        if table.workbook or table.index is not None:
            rows = self._noting_lines(rows)
        self._rows = chain(self._up_to_a_usable(rows), rows, iter(stack.close, None))  # closes at the end
        self.path: Path | None = None  # if the list is a regular file
        self.table = table  # its cells are read through once: as `Row`s, or from here
        self.streaming = reading.streaming  # stdin or a pipe: the rows come as they arrive
        self.labels = [template.label for template in searches.templates] or [None]
        self.each = searches.each
        self.needed = {typed: str(name) for typed, name in table.needed.items()}  # as keys of `Row.cells`
        self.domain_column = str(table.roles.get("include_domains", "")) or None
        _describe(reading, searches)

    @property
    def description(self) -> str:
        """One line on how the list is read."""
        return printable(f"{self._reading.name}: {', '.join(self._reading.notes)}")

    @property
    def warnings(self) -> list[str]:
        """What was left out or guessed, one entry for each kind. Complete once iteration has ended."""
        return self._reading.warnings()

    def origin(self) -> "Origin":
        """What a run folder keeps of the list besides its cells. Complete once iteration has ended."""
        from querymill.sinks.export.origin import Origin, SheetPlace

        table, origin = self.table, Origin()
        for template in self._searches.templates:
            names = (storable(str(table.needed[field.column])) for field in template.fields)
            origin.templates[template.label or ""] = list(dict.fromkeys(names))
        if "query" in table.roles:
            origin.templates[""] = [storable(str(table.roles["query"]))]
        if table.workbook:
            origin.workbook, name = table.workbook
            columns = {name: n for n, name in enumerate(table.names, self._reading.margin + 1)}
            last_read = max(columns[name] for name in (*table.roles.values(), *table.needed.values()))
            origin.sheet = SheetPlace(name, table.header_line, columns, last_read, self._lines)
        if table.index is not None:
            index = table.index.take([line - 1 for line in self._lines])
            if index.to_pydict() != {"__index_level_0__": list(range(len(index)))}:  # pandas' default
                origin.index = index
        return origin

    def __iter__(self) -> Iterator[Row]:
        return self._rows

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stack.close()

    def _noting_lines(self, rows: Iterator[Row]) -> Iterator[Row]:
        for row in rows:
            if row.number > len(self._lines):
                self._lines.append(row.line)
            yield row

    def _up_to_a_usable(self, rows: Iterator[Row]) -> Iterator[Row]:
        problem = None
        for row in rows:
            yield row
            if row.problem is None:
                return
            problem = problem or row.problem
        self._stack.close()
        if problem:
            raise InputError(f"{problem}. No row holds a query that can be searched.")
        raise self._reading.no_queries()


def open_source(
    source: object,
    *,
    columns: Mapping[str, str] = {},
    format: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    templates: Templates | None = None,
    each: Mapping[str, Any] | None = None,
    configured: Mapping[str, Any] | None = None,
    needed: Sequence[str] = (),
) -> RowSource:
    """Open a path ("-" is stdin), an Arrow, pandas or polars table, or an iterable of strings or mappings.

    The keywords are the command's flags, and settle what would otherwise be guessed. `configured` is the
    config's table of templates, and `needed` names columns that the caller will take from the cells.
    Opening a pipe waits for its first line. A fault of the whole list raises `InputError`, here or during
    iteration; a fault of one row is that row's `problem`.
    """
    path = os.fsdecode(source) if isinstance(source, str | os.PathLike) else None
    name = type(source).__name__ if path is None else "stdin" if path == "-" else path
    searches = RowSearches(templates, configured, each, columns)
    reading = Reading(name, columns, format, encoding, delimiter, header, sheet)
    reading.needed, reading.templated = [*searches.columns, *needed], bool(searches.templates)
    reading.wants_links = searches.wants_links
    with ExitStack() as stack:
        table = _read_object(reading, source) if path is None else _read_file(reading, path, stack)
        rows = RowSource(reading, table, searches, stack.pop_all())
    if path and path != "-" and Path(path).is_file():
        rows.path = Path(path).resolve()
    return rows


def search_reader(
    templates: Templates | None = None,
    each: Mapping[str, Any] | None = None,
    configured: Mapping[str, Any] | None = None,
    **flags: Any,
) -> Callable[[object], list[Row]]:
    """Return a function that gives the searches of one string or mapping. A bad item is one bad row."""
    searches = RowSearches(templates, configured, each, flags.get("columns", {}))
    given = Reading("items", unit="row", needed=searches.columns, templated=bool(searches.templates), **flags)
    numbers = count(1)

    def read(item: object) -> list[Row]:
        line = next(numbers)
        given.notes.clear()
        try:
            rows = list(to_rows(given, read_items(given, iter([(line, item)])), searches))
        except InputError as error:
            rows = [Row("", line, problem=str(error))]
        return rows or [Row("", line, problem=given.at(line, "the query is empty"))]

    return read


def _describe(reading: Reading, searches: RowSearches) -> None:
    for template in searches.templates:
        label, text = template.label, template.text
        reading.notes.append(f"{label or 'query'} as {shown(text)}")
        if template.doubtful:
            whole = shown(f"={label}={text}")
            reading.warn(
                "name", f'"{label}=" names the template. To search for it too, write --query {whole}.'
            )
    for role, values in searches.each.items():
        reading.notes.append(f"each of {len(values):,} for {role}")


def _read_object(reading: Reading, source: object) -> Table:
    reading.unit = "row"
    if hasattr(source, "collect_schema") and hasattr(source, "collect"):  # a polars LazyFrame
        source = source.collect()
    if hasattr(source, "reset_index") and hasattr(source, "index"):  # pandas
        reading.notes.append("a table")
        return read_frame(reading, source)
    if hasattr(source, "__arrow_c_stream__"):
        reading.notes.append("a table")
        return read_arrow(reading, source)
    if hasattr(source, "to_pylist"):  # an Arrow array
        source = source.to_pylist()
    if isinstance(source, Iterable) and not isinstance(source, bytes | bytearray | Mapping):
        reading.notes.append("one query an item")
        return read_iterable(reading, source)
    raise reading.error("is not a query list. Give a path, a table, or an iterable of strings or mappings.")


def _read_file(reading: Reading, path: str, stack: ExitStack) -> Table:
    data = ByteStream(path, reading, stack)
    suffix = PurePath(path.lower().removesuffix(".gz")).suffix
    if data.gzipped:
        reading.notes.append("gzip")
    if reading.format == "xlsx" or data.head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from querymill.sources.sheets import read_workbook

        return read_workbook(reading, data.seekable())
    if reading.sheet is not None:
        raise reading.error("is not a spreadsheet. Leave out --sheet.")
    if reading.format == "parquet" or re.match(rb"PAR1[\0-\x08\x15-\x1f]", data.head):
        return read_parquet(reading, data.seekable())
    for pattern, what in () if reading.format else _FOREIGN.items():
        if re.match(pattern, data.head):
            raise reading.error(
                f"is {what}, not a query list. Give text, CSV, JSON, Parquet or a spreadsheet."
            )
    text = TextStream(data, reading)
    if not text.head.strip() and len(text.head) < CHUNK // 2:
        raise reading.error("is empty, so it has no queries. Give the file that holds the list.")
    by_content = not reading.format and not reading.delimiter
    if reading.format in ("json", "jsonl") or (
        by_content and (suffix in (".json", ".jsonl", ".ndjson") or looks_like_json(text.head))
    ):
        return read_json(reading, text, suffix)
    if reading.format == "xml" or ((by_content or reading.format == "trec") and looks_like_markup(text.head)):
        return read_markup(reading, text)
    return read_lines(reading, text, suffix)
