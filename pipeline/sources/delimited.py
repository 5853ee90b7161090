"""Text in lines: a table with some separator, TREC's id:query lines, or one query a line.

`read_lines` chooses among these. `Splitter` cuts lines into cells so that one stray quote costs one row and
not the rows after it. It leaves the lines that follow the rules to the csv module, which by itself would
drop the quotes of `"exact phrase" -word`, or take everything after an unclosed quote as one cell.
"""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, islice, pairwise, repeat

from querymill.sources.columns import kind, locate, names_id, names_query
from querymill.sources.grid import read_grid
from querymill.sources.header import (
    Layout,
    column_kinds,
    filled,
    find_layout,
    first_block,
    has_wanted,
    is_comment,
)
from querymill.sources.reading import (
    MAX_ROW,
    OVERSIZED,
    SAMPLE_ROWS,
    TOO_LONG,
    BrokenLine,
    Cells,
    Reading,
    Record,
    Table,
    Unreadable,
)
from querymill.sources.text import TextStream
from querymill.stages.text import shown

_SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma"}  # rarest in a query first
_ONE_COLUMN = "\n"
_TREC = re.compile(r"\s*((?:[A-Za-z]{1,6}\d{0,4}[-_.]?)?\d{1,12}):(.*)")
_TREC_NAMES = ("id", "priority", "query")
_TREC_CLASS = re.compile(r"([1-4]):(.*)")  # the Million Query track has id:priority:query


_INSIDE = re.compile(r'(?:[^"]++|"")*+')
# An export puts ' before what a spreadsheet would run as a formula, and reading takes it off again.
_GUARDED = re.compile(r"'+(?:[\t\r\n]|\s*[-+=@\uff0b\uff0d\uff1d\uff20])")
_UNCLOSED = 'a quote opens and is not closed. Close it, or write it twice ("") inside quotes'


class Splitter:
    """Splits at `delimiter`. With "\\n" there is one column, whose cells may still be quoted."""

    def __init__(self, delimiter: str, *, streaming: bool = False, keep_quotes: bool = False) -> None:
        self.delimiter = delimiter
        self._streaming = streaming
        self._keep_quotes = keep_quotes  # those that no CSV writer would have needed
        pad = "" if delimiter == " " else " *+"
        end = f"{pad}(?={re.escape(delimiter)}|\\Z)"
        self._quoted = re.compile(f'{pad}=?"({_INSIDE.pattern})"{end}')  # ="007" is how Excel is told "text"
        self._escaped = re.compile(f'{pad}"((?:[^"\\\\]++|\\\\.)*+)"{end}')
        self._open = re.compile(f'{pad}"({_INSIDE.pattern})\\Z')
        self._close = re.compile(f'({_INSIDE.pattern})"{end}')
        self._searched = 0  # the last line that was searched in vain for a closing quote
        self._slot: list[str] = []
        self._csv = None
        if delimiter not in "\n " and not keep_quotes:
            self._csv = csv.reader(iter(self._slot.pop, None), delimiter=delimiter, strict=True)

    def records(self, lines: Iterable[str]) -> Iterator[Record]:
        numbered = enumerate(lines, 1)
        delimiter = self.delimiter
        ahead: deque[tuple[int, str]] = deque()
        for number, line in numbered:
            if '"' not in line and "'" not in line and line is not OVERSIZED:
                yield number, line.split(delimiter)
                continue
            ahead.append((number, line))
            while ahead:
                number, line = ahead.popleft()
                cells = self._cells(line, ahead, numbered)
                cells[:] = [cell[1:] if cell[:1] == "'" and _GUARDED.match(cell) else cell for cell in cells]
                yield number, cells

    def _cells(self, line: str, ahead: deque[tuple[int, str]], more: Iterator[tuple[int, str]]) -> list[str]:
        if line is OVERSIZED:
            return BrokenLine(line, TOO_LONG)
        if self._csv and ' "' not in line and '="' not in line:
            self._slot[:] = [line]
            try:
                return next(self._csv)
            except (csv.Error, IndexError):  # it wanted a second line
                pass
        cells: list[str] = []
        taken: list[tuple[int, str]] = []
        opened = self._split(line, 0, cells)
        size = len(line)
        parts = [opened or ""]
        while opened is not None and size <= MAX_ROW:
            if (following := ahead.popleft() if ahead else next(more, None)) is None:
                break
            taken.append(following)
            text = following[1]
            size += len(text) + 1
            if text is OVERSIZED or (self._streaming and len(taken) == 1 and self._are_rows(line, taken)):
                break
            if len(taken) > 10 and following[0] < self._searched:
                break
            if closing := self._close.match(text):
                cells.append("\n".join([*parts, closing[1]]).replace('""', '"'))
                opened = self._split(text, closing.end() + 1, cells)
                parts = [opened or ""]
            elif _INSIDE.fullmatch(text):
                parts.append(text)
            else:
                break
        if opened is None and not self._are_rows(line, taken):
            return cells
        ahead.extendleft(reversed(taken))
        self._searched = max(self._searched, taken[-1][0] if taken else 0)
        if self.delimiter == "\t":  # most programs that write tabs never quote
            return line.split("\t")
        return BrokenLine(line, _UNCLOSED)

    def _split(self, line: str, at: int, cells: list[str]) -> str | None:
        """Add the cells from `at` on. If the last one's quote stays open, return its text so far."""
        while at <= len(line):
            if found := self._quoted.match(line, at):
                needless = (
                    self._keep_quotes and not re.search('[",\t]|^$', found[1]) and "=" not in found[0][:1]
                )
                cells.append(found[0] if needless else found[1].replace('""', '"'))
                end = found.end()
            elif found := self._escaped.match(line, at):
                cells.append(re.sub(r'\\(["\\])', r"\1", found[1]))
                end = found.end()
            elif found := self._open.match(line, at):
                return found[1]
            else:
                end = line.find(self.delimiter, at) % (len(line) + 1)
                cells.append(line[at:end])
            at = end + 1
        return None

    def _are_rows(self, first: str, taken: list[tuple[int, str]]) -> bool:
        """Whether the lines inside a quote are shaped like the line that opened it."""
        if not taken or self.delimiter not in first:
            return False
        shape = self._shape(first)
        lines = [text for _, text in taken[:20] if text.strip()]
        alike = sum(self._shape(text) == shape for text in lines)
        # In prose a comma has a space after it.
        tight = any(shape) or not any(f"{self.delimiter} " in text for text in lines)
        return tight and alike * 2 > len(lines)

    def _shape(self, line: str) -> list[bool]:
        return [kind(cell.strip('"')) in ("number", "date") for cell in line.split(self.delimiter, 200)]


def read_lines(reading: Reading, text: TextStream, suffix: str) -> Table:
    """Work out the shape from the start of the text, and return its rows."""
    head = text.head.removesuffix("\n").split("\n", SAMPLE_ROWS * 10)[: SAMPLE_ROWS * 10]
    form = reading.format
    if form == "text":
        return _plain(reading, text, head)
    if form == "trec" or (not form and not reading.delimiter and _is_trec(head)):
        return _trec(reading, text, head)
    tabular = bool(form) or suffix in (".csv", ".tsv", ".tab", ".psv")
    declared = re.fullmatch(r'"?sep=(.)"?[,;\t]*', head[0], re.IGNORECASE)
    if declared:
        head[0] = ""
    delimiter = reading.delimiter or (declared and declared[1]) or ("\t" if form == "tsv" else None)
    delimiter = delimiter or _find_delimiter(reading, head, tabular)
    if delimiter == _ONE_COLUMN:
        _doubt_one_column(reading, head)
    keep_quotes = delimiter == "\t" and _keeps_quotes(reading, head)
    if delimiter == _ONE_COLUMN and not tabular:
        headed = names_query(head[0], surely=True) or has_wanted(reading, head[:1])
        if suffix == ".txt" or reading.header is False or not headed:
            return _plain(reading, text, head)
        keep_quotes = '"' not in head[0]  # one column out of a database: its commas come in quotes
    splitter = Splitter(delimiter, streaming=reading.streaming, keep_quotes=keep_quotes)
    sample = _sample(Splitter(delimiter, keep_quotes=keep_quotes), head)
    if delimiter == _ONE_COLUMN:
        reading.notes += ["CSV of one column", text.encoding]
    else:
        reading.notes += [f"{_SEPARATORS.get(delimiter, shown(delimiter))}-separated", text.encoding]
    return replace(read_grid(reading, splitter.records(text.lines()), sample, delimiter), textual=True)


def _sample(splitter: Splitter, head: Sequence[str]) -> list[Record]:
    start = next((n for n, line in enumerate(head) if line.strip()), 0)
    return list(islice(splitter.records(head), start + SAMPLE_ROWS))


def _doubt_one_column(reading: Reading, head: Sequence[str]) -> None:
    lines = [line for line in head if line.strip()]
    for delimiter in ",;":
        if sum(_is_split(line.split(delimiter), delimiter) for line in lines) * 3 > len(lines):
            name = _SEPARATORS[delimiter]
            message = f"each line is one query, {name}s and all. If it is a table, use --delimiter {name}."
            reading.warn("whole", message)


def _keeps_quotes(reading: Reading, head: Sequence[str]) -> bool:
    """Whether `"a phrase"` between tabs keeps its quotes. It does, unless the file always quotes."""
    lines = [line for line in head if "\t" in line]
    quoted = [line for line in lines if re.search('(^|\t)"[^"\t,]+"(\t|$)', line)]
    if quoted and (len(quoted) > max(1, 0.8 * (len(lines) - 1)) or quoted == lines):
        return False
    if quoted:
        message = "quotes that a tab-separated cell does not need are kept, and ask for an exact phrase."
        reading.warn("quotes", message, head.index(quoted[0]) + 1)
    return True


def _find_delimiter(reading: Reading, head: Sequence[str], tabular: bool) -> str:
    """Choose the separator that gives a known header, or else even rows. Of equals, the first wins."""
    scores: dict[str, tuple[float, ...]] = {}
    uneven = None
    for delimiter in _SEPARATORS:
        if not any(delimiter in line for line in head[:SAMPLE_ROWS]):
            continue
        sample = _sample(Splitter(delimiter), head)
        layout = find_layout(reading, sample)
        first = sample[layout.start][1]
        rows = [cells for _, cells in sample[layout.start :] if filled(cells) and not is_comment(cells)]
        rows = first_block(sample[layout.start :]) if layout.header else rows
        if not (rows := [cells for cells in rows if not isinstance(cells, BrokenLine)]):
            continue
        body = rows[layout.header :]
        width = len(first) if layout.header else Counter(map(len, rows)).most_common(1)[0][0]
        even = sum(len(cells) == width for cells in rows) / len(rows)
        split = sum(_is_split(cells, delimiter) for cells in rows) / len(rows)
        numbers = column_kinds(body[:50], min(max(width, 2), 50)).count("number")
        on_top = not any(filled(cells) for _, cells in sample[: layout.start])
        # "problem, solution essay" is a query, though it starts like a header.
        names = sum(names_query(cell) or names_id(cell) for cell in first[:50])
        headed = layout.known and (tabular or numbers or names > 1 or _is_split(first, delimiter))
        if layout.known and width == 1:
            if numbers and sum(_is_split(cells, delimiter) for cells in body) * 2 > len(body):
                uneven = uneven or delimiter  # a title over a table, or a header over one column?
            continue
        if headed and (even > 0.5 or (on_top and (tabular or _is_split(first, delimiter)))):
            rank = 2
        elif width > 1 and even >= 0.7 and (tabular or _is_table(reading, rows, layout, delimiter, split)):
            rank = int(split > 0.5)
        else:
            if split > (0.3 if tabular or delimiter == "\t" else 0.7) and (len(rows) > 2 or tabular):
                uneven = uneven or delimiter
            continue
        scores[delimiter] = (rank, round(even, 1), delimiter == "\t", numbers)
    if scores:
        return max(scores, key=scores.__getitem__)
    if uneven:
        name = _SEPARATORS[uneven]
        raise reading.error(
            f"many lines have a {name}, but they do not form even columns. If each line is one query, "
            f"use --format text; if it is a table, use --delimiter {name}."
        )
    return _ONE_COLUMN


def _is_split(cells: Sequence[str], delimiter: str) -> bool:
    """Whether a line's separators look like a table's, and not like those of "rome, ga" or "10,000"."""
    if delimiter == "\t":
        return filled(cells) > 1
    return any(
        right[:1] not in (" ", "")
        and not (left[-1:].isdigit() and re.match(r"\d{3}\b", right) and delimiter == ",")
        for left, right in pairwise(cells)
    )


def _is_table(reading: Reading, rows: list[list[str]], layout: Layout, delimiter: str, split: float) -> bool:
    """Whether even rows are a table, in a file whose name does not say so."""
    if reading.named or (layout.header and split > 0.5):
        return True
    numbered = all(re.fullmatch(r"\s*\d+", cells[0]) for cells in rows[layout.header :])
    if len(rows) == 1:
        return split > 0 and (delimiter == "\t" or numbered)
    return split > 0.7 or (
        numbered
        and all(
            len(cells) > 1 and kind(cells[1]) == "text" and not cells[1][0].isdigit() for cells in rows[1:]
        )
    )


def _plain(reading: Reading, text: TextStream, head: Sequence[str]) -> Table:
    sample = [(n, [line]) for n, line in enumerate(head[:SAMPLE_ROWS], 1)]
    for role, name in reading.columns.items():
        if role != "query" or (name.isdigit() and name != "1"):
            raise reading.error(
                f"was read as one query a line, so --column {role}={name} finds nothing. "
                "If it is a table, name its --delimiter."
            )
    reading.notes += ["one query a line", text.encoding]
    skip, name = 0, "query"
    if reading.header or reading.named or reading.format != "text":
        layout = find_layout(reading, sample, plain=True)
        if layout.header:
            if reading.columns:
                read_grid(reading, iter(()), sample, layout=layout)  # checks the name
            skip, (name,) = sample[layout.start]
            if not (reading.header or reading.named):
                left_out = (
                    "it and the lines above it were" if any(map(str.strip, head[: skip - 1])) else "it was"
                )
                message = f"{shown(name)} looks like a header, so {left_out} left out."
                reading.warn("header", f"{message} To search it, use --no-header.", skip)
    elif reading.header is None and names_query(head[0], surely=True):
        reading.warn("header", f"{shown(head[0])} was read as a query. If it is a header, use --header.", 1)
    names = [name.strip()]
    rows = zip(count(1), repeat(names), zip(text.lines()))
    return _table(reading, names, {"query": names[0]}, islice(rows, skip, None))


def _table(reading: Reading, names: Sequence[str], roles: dict[str, str], rows: Iterator[Cells]) -> Table:
    if reading.templated:
        del roles["query"]
    return Table(list(names), roles, rows, {name: names[n] for name, n in locate(reading, names).items()})


def _is_trec(head: Sequence[str]) -> bool:
    """Tell "7:fern care" from "3:10 to yuma" and "2001: a space odyssey"."""
    lines = [line for line in head[:SAMPLE_ROWS] if line.strip()]
    found = [match for line in lines if (match := _TREC.fullmatch(line))]
    ids = [match[1] for match in found]
    if not found or len(found) < 0.9 * len(lines) or len(set(ids)) < 0.9 * len(ids):
        return False
    if len(ids) > 1 and ids == [str(n) for n in range(1, len(ids) + 1)]:
        return not all(re.match(r"\d\d\b", match[2]) for match in found)
    if len(ids) == 1 and not ids[0].isdigit():
        return False
    tight = sum(bool(re.match(r"[1-4]:\D|[^\d\s]", match[2])) for match in found)
    return tight * 2 > len(found)


def _trec(reading: Reading, text: TextStream, head: Sequence[str]) -> Table:
    if reading.columns:
        raise reading.error("was read as id:query lines, which have no columns. Leave out --column.")
    queries = [line.partition(":")[2] for line in head if line.strip()]
    classed = all(_TREC_CLASS.fullmatch(query) for query in queries)
    reading.notes += [f"TREC {'id:priority:query' if classed else 'id:query'} lines", text.encoding]
    names = _TREC_NAMES if classed else _TREC_NAMES[::2]
    return _table(reading, names, {"query": "query", "id": "id"}, _trec_rows(reading, text, classed))


def _trec_rows(reading: Reading, text: TextStream, classed: bool) -> Iterator[Cells]:
    names = _TREC_NAMES[::2]
    for number, line in enumerate(text.lines(), 1):
        id, colon, query = line.partition(":")
        if colon and len(id.split()) == 1 and (reading.format or id[-1].isdigit()):
            found = classed and _TREC_CLASS.fullmatch(query)
            yield (number, _TREC_NAMES, (id, *found.groups())) if found else (number, names, (id, query))
        elif line.strip():
            yield number, (), Unreadable(line, "the line is not id:query. If none is, use --format text")
