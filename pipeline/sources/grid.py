"""The rows of the table in a CSV file or a sheet, without the totals, notes and other tables around it.

`header` says where the table starts. `read_grid` then goes through all the rows. It holds back any that look
like a footer until it knows whether the table goes on.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, dropwhile, islice, takewhile, tee
from typing import TypeAlias

from querymill.sources.columns import assign, column_kind, kind, locate
from querymill.sources.header import (
    Layout,
    column_kinds,
    columns_of,
    filled,
    find_layout,
    first_block,
    is_comment,
)
from querymill.sources.reading import (
    BrokenLine,
    Cells,
    Reading,
    Record,
    Table,
    Unreadable,
    is_uncalculated,
    sampled,
)
from querymill.stages.text import shown, storable

Merge: TypeAlias = tuple[int, int, range]  # a merged cell's first and last line, and its columns

_TOTALS = (
    *("Tota", "TOTA", "Grand", "GRAND", "Sub", "SUB", "Sum", "SUM", "Average", "AVERAGE", "Gesamt"),
    *("Итого", "合計", "合计", "总计"),
)
_TOTAL = re.compile(
    r"(grand |sub-?)?(total[se]?|totaal|sum|summe|average|gesamt\w*|итого|合計|合计|总计)"
    r"( g[eé]n[eé]ral)?(:.*| \(\d.*\))?",
    re.IGNORECASE,
)
_NOTE = re.compile(
    r"(Source|Notes?|Generated|Exported|Downloaded|Created|Report|Copyright|Quelle)\b|[A-Z][\w ]{1,30}:(\s|$)"
    r"|[©*]|\(?\d+ rows?\b|Page \d+ of \d|Confidential\b"
)
_FOOTER_LABEL = re.compile(
    r"(Rows|Records|Results|Total (rows|records|results)|Count)\b( [A-Za-z]+ed\b|$)"
    r"|(Generated|Exported|Downloaded|Created) (on|at|by):?$"
)
_FIGURES = ("number", "date")
_RULE = re.compile(r"\s*:?---[-+:]*\s*")  # under the header of a Markdown or psql table
_AROUND_NAMES = " \t\xa0\ufeff"
_MAX_FOOTER = 20  # rows


def take_sample(records: Iterator[Record]) -> list[Record]:
    """The first records, from the first one that is not empty."""
    return sampled(dropwhile(lambda record: not filled(record[1]), records))


def read_grid(
    reading: Reading,
    records: Iterator[Record],
    sample: Sequence[Record] | None = None,
    delimiter: str = "",
    layout: Layout | None = None,
    merges: Sequence[Merge] = (),
) -> Table:
    """Find the table in `records`, judging by `sample`, a copy of their start, or else by reading ahead."""
    if sample is None:
        sample = take_sample(records)
        records = chain(sample, records)
    if not any(filled(cells) for _, cells in sample):
        return Table()
    layout = layout or find_layout(reading, sample)
    if merges:
        line = sample[layout.start][0]
        if layout.header:  # names that are merged down make a header of several rows
            depth = max((bottom - line for top, bottom, _ in merges if top == line), default=0)
            layout = replace(layout, start=min(layout.start + depth, len(sample) - 1))
        records = _unmerged(records, merges, sample[layout.start][0] + layout.header)
        sample = take_sample(records)
        records = chain(sample, records)
    grid = _Grid(reading, sample, layout, delimiter)
    header_line = sample[layout.start][0] if layout.header else None
    return Table(grid.names, grid.roles, grid.rows(records), grid.needed, header_line=header_line)


def _unmerged(records: Iterator[Record], merges: Sequence[Merge], first_line: int) -> Iterator[Record]:
    """Give a merged cell's value to the header or rows that it covers. An empty row stays empty.

    It spreads sideways only beside other words, and so not in a section's title or a totals row.
    """
    waiting = sorted(merges, key=lambda merge: -merge[0])
    covering: list[tuple[int, range, str]] = []  # the last row, the columns and the value
    for line, cells in records:
        covering = [merge for merge in covering if merge[0] >= line]
        while waiting and waiting[-1][0] <= line:
            _, bottom, columns = waiting.pop()
            if columns.start < len(cells):
                covering.append((bottom, columns, cells[columns.start]))
        for _, columns, value in covering if line >= first_line - 1 and filled(cells) else ():
            others = (cell for n, cell in enumerate(cells) if n not in columns)
            sideways = len(columns) > 1 and line >= first_line and "text" in map(kind, others)
            for n in columns[: len(cells) - columns.start if sideways else 1]:
                cells[n] = value
        yield line, cells


@dataclass(slots=True)
class _SecondTable:
    """A second table below the one that is read."""

    line: int
    heading: str
    worded: int = 0  # rows that have words where the first has its queries


class _Grid:
    def __init__(self, reading: Reading, sample: Sequence[Record], layout: Layout, delimiter: str) -> None:
        self._reading, self._delimiter = reading, delimiter
        line, first = sample[layout.start]
        self._first_line = line + layout.header
        body = sample[layout.start + layout.header :]
        block = first_block(body)
        self._header = [cell.strip(_AROUND_NAMES) for cell in first] if layout.header else None
        widths = [len(cells) for cells in block] or [len(first)]
        self._width = len(first) if layout.header else max(sorted(set(widths)), key=widths.count)
        patchy = "empty" in column_kinds(block, self._width)
        columns = columns_of([cells for _, cells in body] if patchy else block, self._width)
        self._kinds = list(map(column_kind, columns))
        names = self._header or [*(cell.strip() for cell in first), *[""] * self._width][: self._width]
        self._describe(sample, layout)
        roles = assign(reading, names, columns, named=layout.header)
        needed = locate(reading, names, named=layout.header)
        # With templates, their first column of words tells rows from what stands around them.
        keys = [roles["query"]] if "query" in roles else list(needed.values())
        self._query, self._id = min(keys, key=lambda n: self._kinds[n] != "text"), roles.get("id")
        if reading.header is None and not layout.known:
            self._doubt_first_row(line, first, block)
        self.names = self._unique_names(set(roles.values()))
        self.roles = {role: self.names[n] for role, n in roles.items()}
        self.needed = {name: self.names[n] for name, n in needed.items()}
        self._carried = [n for n in range(self._width) if n not in roles.values()]
        # A column with neither a name nor values is padding, and counts only in a row that fills it.
        unnamed = [n for n in self._carried if not (self._header and names[n])]
        self._padding = [n for n in unnamed if self._kinds[n] == "empty"]
        self._measures = [n for n, its in enumerate(self._kinds) if its in _FIGURES and n != self._query]
        if layout.header and len(block) > 2 and body[0][1] is block[0]:
            self._check_second_header(*body[0], block[1:])
        # A sheet's table ends at its last name. Notes may stand further right, also in rows of their own.
        own = [*roles.values(), *needed.values(), *(n for n, name in enumerate(names) if name)]
        self._reach = max(own) + 1 if layout.header and not delimiter else None
        # In a file of tight commas, ", " after the query is a comma that belongs to it.
        after = self._query + 1
        rows = [first] if layout.header else block
        spaced = sum("".join(cells[after : after + 1]).startswith(" ") for cells in rows) * 2 > len(rows)
        self._after = after if delimiter == "," and after < self._width and not spaced else 0
        self._quotes_commas = any(map(_has_quoted_comma, block))  # so a program wrote it
        gaps = sum(not filled(cells) for _, cells in body)
        self._spaced = gaps > 3 and gaps * 3 > len(body)  # a gap that follows every row ends nothing
        above = sample[layout.start - 1][1] if layout.start else [""]
        self._sections = not layout.header and filled(above) == 1 and not is_comment(above)  # each has a name

    def rows(self, records: Iterator[Record]) -> Iterator[Cells]:
        """Read all the records, those of the sample included."""
        reading, names, width, at, after = self._reading, self.names, self._width, self._query, self._after
        # A query that starts like this may be a totals row, a comment, a rule or the header again.
        suspects = (*_TOTALS, "#", "---", ":--", "\ufeff", *filter(None, (self._header or [])[at : at + 1]))
        initials = {suspect[0] for suspect in suspects}
        first = list(islice(dropwhile(lambda record: record[0] < self._first_line, records), 1))
        (records,) = tee(chain(first, records), 1)  # so that it can be looked ahead in
        held: list[Record] = []  # totals and notes, if the table ends after them
        other: _SecondTable | None = None
        gap = False
        settled = not self._padding  # nothing is pending, so a row of the usual shape needs no closer look
        for line, cells in records:
            if settled and len(cells) == width and type(cells) is list:
                query = cells[at].strip()
                whole = "\n" not in query and not (after and cells[after][:1] == " ")
                if query and whole and not (query[0] in initials and query.startswith(suspects)):
                    yield line, names, cells
                    continue
            if not filled(cells):
                gap = not self._spaced
                if gap and not any(self._is_note(cells) for _, cells in held):
                    yield from self._end(held)
            elif not filled(cells[: self._reach]):
                reading.warn("beside", f"{_shown(cells)} stands beside the table and was left out.", line)
            elif [cell.strip(_AROUND_NAMES + '"') for cell in cells] == self._header:
                yield from self._end(held)
                reading.warn("header again", "the header comes again and was left out.", line)
                gap, other = False, None
            elif all(_RULE.fullmatch(cell) for cell in cells if cell.strip()):
                continue
            elif is_comment(cells) and filled(cells) == 1 and (width > 1 or cells[0].startswith("# -")):
                reading.warn("comment", f"the comment {shown(cells[0])} was left out.", line)
            elif other:
                self._leave_out_other(other, line, cells)
            elif gap and self._sections and filled(cells) == 1:
                reading.warn("title", f"the section name {_shown(cells)} was left out.", line)
                gap = False
            elif gap and (other := self._other_table(line, cells, tee(records)[1])):
                message = f"a second table, headed {other.heading}, was left out."
                reading.warn("second table", f"{message} To search it, save it as a file of its own.", line)
            elif len(held) < _MAX_FOOTER and (
                self._may_be_total(cells) or (gap and self._is_note(cells, held))
            ):
                held.append((line, cells))
            else:
                self._leave_out([record for record in held if self._is_labelled_total(record[1])])
                yield from (self._named(*record) for record in held if not self._is_labelled_total(record[1]))
                held.clear()
                gap = False
                yield self._named(line, cells)
            settled = not (self._padding or gap or other or held)
        yield from self._end(held)

    def _named(self, line: int, cells: list[str]) -> Cells:
        """Give each cell its column's name, unless they cannot be matched."""
        reading, width, after = self._reading, self._width, self._after
        if isinstance(cells, BrokenLine):
            return line, (), Unreadable(cells[0], cells.cause)
        if filled(cells[width:]) or self._is_shifted(cells):
            cause = f"the row has {len(cells)} cells and the table {width}"
            advice = f". Put quotes around a cell that contains {shown(self._delimiter)}"
            return line, (), Unreadable(self._delimiter.join(cells), cause + advice * (len(cells) > width))
        rest = cells[after] if 0 < after < len(cells) and not cells[after - 1].endswith("?") else ""
        if re.fullmatch(" [^,]+", rest) and kind(rest) == "text":
            doubt = f"{shown(rest.strip())} may be the rest of the query. If so, put quotes around the query"
            if after in self._measures:
                return line, (), Unreadable(",".join(cells), doubt)
            if len(cells) != width or not (self._quotes_commas or _has_quoted_comma(cells)):
                reading.warn("comma", f"{doubt}.", line)
        if any(n >= len(cells) and n not in self._padding for n in self._carried):
            message = f"the row has {len(cells)} of {width} cells; the rest count as empty."
            reading.warn("short", message, line)
        cells = cells[:width] + [""] * (width - len(cells))
        if self._delimiter and (breaks := (query := cells[self._query].strip()).count("\n")):
            message = f"the quoted query {shown(query)} runs over {breaks + 1} lines and counts as one."
            reading.warn("lines", message, line)
        if not self._padding:
            return line, self.names, cells
        kept = [n for n, cell in enumerate(cells) if cell.strip() or n not in self._padding]
        return line, [self.names[n] for n in kept], [cells[n] for n in kept]

    def _is_shifted(self, cells: list[str]) -> bool:
        """Whether the cells of a row of the wrong length are out of place."""
        if len(cells) == self._width or len(cells) <= self._query:
            return False
        if len(cells) < self._width and self._query and kind(cells[self._query]) in _FIGURES:
            return self._kinds[self._query] == "text"
        return any(kind(_at(cells, n)) == "text" for n in self._measures)

    def _unique_names(self, with_role: set[int]) -> list[str]:
        """Where names are equal, the carried columns have the first claim, as theirs are stored."""
        places: dict[str, int] = {}
        for n in sorted(range(self._width), key=with_role.__contains__):
            name = (
                storable(self._header[n] if self._header else "") or f"column_{self._reading.margin + n + 1}"
            )
            while name in places:
                name += f"_{n + 1}"
            places[name] = n
        return sorted(places, key=places.__getitem__)

    def _describe(self, sample: Sequence[Record], layout: Layout) -> None:
        reading = self._reading
        line = sample[layout.start][0]
        reading.notes.append(f"header in {reading.unit} {line}" if layout.header else "no header")
        titles = [r for r in sample[: layout.start] if filled(r[1]) and not r[1][0].startswith("sep=")]
        if titles:
            reading.notes.append(f"{len(titles)} title {reading.unit}{'s' * (len(titles) > 1)} left out")
        titles = [record for record in titles if not is_comment(record[1])]
        if len(titles) > 3 or not layout.known or self._width == 1:
            for number, cells in titles:
                message = f"{_shown(cells)} above the table was left out. To keep it, use --no-header."
                reading.warn("title", message, number)

    def _doubt_first_row(self, line: int, first: list[str], block: list[list[str]]) -> None:
        """Say so when no known name tells whether the first row is a header."""
        wordy = all(kind(cell) in ("text", "empty", "code") and len(cell.split()) <= 3 for cell in first)
        if self._header:
            message = f"{_shown(first)} was taken for a header. If it is a row, use --no-header."
            self._reading.warn("first row", message, line)
        elif wordy and len(block) > 1 and self._id is None:
            message = f"{_shown(first)} was read as a query. If it is a header, use --header."
            self._reading.warn("first row", message, line)

    def _check_second_header(self, line: int, cells: list[str], below: list[list[str]]) -> None:
        """Words over every column of figures, such as units, may be a second row of the header."""
        figures = [n for n, its in enumerate(column_kinds(below, self._width)) if its in _FIGURES]
        if not figures or any(kind(_at(cells, n)) not in ("text", "code") for n in figures if _at(cells, n)):
            return
        worded = sum(bool(_at(cells, n)) for n in figures)
        if worded and not (_at(cells, self._query) or _at(cells, self._id)):
            self._first_line = line + 1
            self._reading.warn("first row", f"the header's second row, {_shown(cells)}, was left out.", line)
        elif worded == len(figures) > 1:
            message = f"{_shown(cells)} was read as a row. If it belongs to the header, delete it."
            self._reading.warn("first row", message, line)

    def _other_table(self, line: int, cells: list[str], ahead: Iterator[Record]) -> _SecondTable | None:
        """A second table starts after a gap if it has both a header of its own and another shape."""
        if any(kind(cell) in _FIGURES for cell in cells) or self._width == 1:
            return None
        below = list(
            takewhile(filled, (row for _, row in islice(ahead, 1 if self._reading.streaming else 6)))
        )
        if filled(cells) == 1 and below:  # it may have a title
            cells, *below = below
        if filled(cells) < 2 or any(kind(cell) in _FIGURES for cell in cells):
            return None
        kinds = column_kinds(below, max(len(cells), self._width))
        shared = any(cell.strip() in (self._header or ()) for cell in cells if cell.strip())
        if not (shared or any(its in _FIGURES and _at(cells, n) for n, its in enumerate(kinds))):
            return None
        resized = len(cells) != self._width and all(len(row) == len(cells) for row in below)
        unlike = kinds[self._query] not in ("text", "same", self._kinds[self._query])
        if shared or resized or filled(cells[self._width :]) or unlike:
            return _SecondTable(line, _shown(cells))
        message = f"{_shown(cells)} was read as a row. If it heads another table, delete that table."
        self._reading.warn("heading", message, line)
        return None

    def _leave_out_other(self, other: _SecondTable, line: int, cells: list[str]) -> None:
        """Leave out a row of a second table, unless that holds more that could be queries than the first."""
        other.worded += kind(_at(cells, self._query)) == "text"
        if other.worded > max(other.line - self._first_line, 5):
            raise self._reading.error(
                f"a second table seems to start here, headed {other.heading}, and is longer than the first. "
                "Save the one with the queries as a file of its own, or delete this row if it is all one.",
                other.line,
            )
        self._reading.warn("outside", "a row of that second table was left out.", line)

    def _is_note(self, cells: list[str], above: Sequence[Record] = ()) -> bool:
        """Whether a row is a lone remark, or a label with its value. Below a note, any such short row is."""
        if self._width == 1 or type(cells) is not list:
            return False
        label = next((cell.strip() for cell in cells if cell.strip()), "")
        if filled(cells) > 1 and _FOOTER_LABEL.match(label):
            return True
        if filled(cells) > 2:
            return False
        if above and filled(cells) < self._width and self._is_note(above[0][1]):
            return True
        return (filled(cells) == 1 or label.endswith(":")) and bool(_NOTE.match(label))

    def _may_be_total(self, cells: list[str]) -> bool:
        """Whether a row has figures and no words, but for "Total"."""
        query = _at(cells, self._query)
        if query and not (query.startswith(_TOTALS) and _TOTAL.fullmatch(query)):
            return False
        # A duration such as "1m 02s" is a figure too.
        rest = {kind(cell) for n, cell in enumerate(cells) if n != self._query and not cell[:1].isdigit()}
        bare = rest <= {*_FIGURES, "empty", "code"} and not _at(cells, self._id)
        figures = any(_at(cells, n) for n in self._measures if n != self._id)
        if query:  # its figure may be a formula, or a count under a column of words
            figures = figures or any(is_uncalculated(cell) or kind(cell) == "number" for cell in cells)
        return self._is_labelled_total(cells) or (figures and (bare or ":" in query))

    def _is_labelled_total(self, cells: list[str]) -> bool:
        """Whether a row is a total wherever it stands: it has no query, and another cell says so."""
        labels = (
            _TOTAL.fullmatch(cell.strip()) or (self._measures and (cell == "All" or cell.endswith(" Total")))
            for cell in cells
        )
        query = _at(cells, self._query)
        return query == "Subtotal" or (kind(query) == "empty" and any(labels))

    def _end(self, held: list[Record]) -> Iterator[Cells]:
        """Leave out a table's footer. One row without a query is a total, but several are faulty rows."""
        bare = [
            r
            for r in held
            if not (_at(r[1], self._query) or self._is_labelled_total(r[1]) or self._is_note(r[1], held))
        ]
        rows = bare if len(bare) > 1 else []
        self._leave_out([record for record in held if record not in rows])
        held.clear()
        return (self._named(*record) for record in rows)

    def _leave_out(self, footer: list[Record]) -> None:
        for line, cells in footer:
            what = "note" if self._is_note(cells, footer) and _at(cells, 0) else "totals row"
            self._reading.warn(what, f"the {what} {_shown(cells)} was left out.", line)


def _at(cells: list[str], n: int | None) -> str:
    return "" if n is None or n >= len(cells) else cells[n].strip()


def _has_quoted_comma(cells: list[str]) -> bool:
    return type(cells) is list and "," in "".join(cells)


def _shown(cells: list[str]) -> str:
    return shown(", ".join(cell.strip() for cell in cells if cell.strip()))
