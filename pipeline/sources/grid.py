"""Finding the table in a CSV file or a sheet, without the titles, totals and other tables around it.

`find_layout` looks at a sample to say where the table starts and whether it has a header. `read_grid` then
goes through all the rows. It holds back any that look like a footer until it knows whether the table goes on.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, dropwhile, islice, takewhile, tee
from typing import TypeAlias

from querymill.sources.columns import Kind, assign, column_kind, fold, kind, locate, names_id, names_query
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

MAX_TITLE_ROWS = 40
_OTHER_NAMES = ("id", "qid", "query id", "priority", "tenant")
_TYPED = ("number", "date", "url", "flag", "other")


@dataclass(frozen=True, slots=True)
class Layout:
    start: int  # the position in the sample of the header, or else of the first row
    header: bool
    known: bool = False  # the header has a name that we or the user know


def filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def is_comment(cells: Sequence[str]) -> bool:
    """ "# Report" and "####" are comments. "#metoo" is a query, and "#" the name of a column."""
    return bool(re.match(r"#[ #=-]|#$", cells[0])) and (filled(cells) == 1 or len(cells[0]) > 20)


def first_block(sample: Sequence[Record], limit: int | None = None) -> list[list[str]]:
    """The rows up to the first gap, after which another table may start. Early gaps do not count."""
    rows: list[list[str]] = []
    for _, cells in sample:
        if not filled(cells):
            if len(rows) > 1:
                break
        elif not isinstance(cells, BrokenLine):
            rows.append(cells)
            if len(rows) == limit:
                break
    return rows


def columns_of(rows: Sequence[Sequence[str]], width: int) -> list[list[str]]:
    return [[cells[n] for cells in rows if n < len(cells)] for n in range(width)]


def column_kinds(rows: Sequence[Sequence[str]], width: int) -> list[Kind]:
    return list(map(column_kind, columns_of(rows, width)))


def find_layout(reading: Reading, sample: Sequence[Record], *, plain: bool = False) -> Layout:
    """Find the header. In a `plain` list of lines, it takes more to believe in one."""
    starts = [n for n, (_, cells) in enumerate(sample) if filled(cells)][:MAX_TITLE_ROWS]
    if not starts:
        return Layout(0, header=False)
    if reading.header is False:
        return Layout(starts[0], header=False)
    wanted = _wanted(reading)
    single = all(filled(cells) <= 1 for _, cells in sample)
    whole = [n for n in starts if has_wanted(reading, sample[n][1])]
    named = whole or [
        n for n in starts if _has_name(sample[n][1], wanted, surely=single and (plain or n > starts[0]))
    ]
    for n in named:
        if not (single or wanted) and n + 1 in named and _heads_groups(sample, n):
            continue
        if n == starts[0] and single:
            return Layout(n, header=True, known=True)
        if _heads_one_column(sample, n, plain) if single else _heads_table(sample, n, known=True):
            return Layout(n, header=True, known=True)
    if whole:
        return Layout(max(whole, key=lambda n: filled(sample[n][1])), header=True, known=True)
    for n in () if single else starts:
        if _heads_table(sample, n, known=False):
            return Layout(n, header=True)
    if named and named[0] == starts[0] and len(sample[starts[0]][1]) == 1 and not reading.delimiter:
        return Layout(starts[0], header=True, known=True)
    if wanted:  # they are not there, and the message should list the columns that are
        return Layout(max(starts[:5], key=lambda n: filled(sample[n][1])), header=True)
    start = starts[0] if single else _after_titles(sample, starts)
    return Layout(start, header=bool(reading.header))


def has_wanted(reading: Reading, cells: Sequence[str]) -> bool:
    """Whether the user names columns, and this row has all the names."""
    wanted = _wanted(reading)
    return bool(wanted) and wanted.issubset(map(fold, cells))


def _wanted(reading: Reading) -> set[str]:
    return {fold(name) for name in reading.named if not re.fullmatch(r"(column_)?\d+", name)}


def _has_name(cells: Sequence[str], wanted: set[str], *, surely: bool) -> bool:
    if isinstance(cells, BrokenLine):
        return False
    if wanted.intersection(map(fold, cells)):
        return True
    if filled(cells) > 1 and any(fold(cell) in _OTHER_NAMES for cell in cells):
        return True
    return any(names_query(cell, surely=surely) for cell in cells)


def _heads_groups(sample: Sequence[Record], n: int) -> bool:
    """Whether a row only groups the names below it, as "Search, Traffic" does over "Keyword, Clicks"."""
    upper, lower = (any(names_query(cell, surely=True) for cell in cells) for _, cells in sample[n : n + 2])
    return lower and not upper and _heads_table(sample, n + 1, known=True)


def _heads_one_column(sample: Sequence[Record], n: int, plain: bool) -> bool:
    """Titles above a lone column look like queries, so they must be few and set apart."""
    above = [cells for _, cells in sample[:n] if filled(cells) and not is_comment(cells)]
    name = "".join(sample[n][1]).strip()
    capitals = sum("".join(cells).strip()[:1].isupper() for _, cells in sample[n + 1 : n + 11])
    apart = not filled(sample[n - 1][1]) and (n + 1 == len(sample) or filled(sample[n + 1][1]) > 0)
    stands_out = name[0].isupper() and capitals < 3
    if plain:
        return not above or (len(above) <= 3 and apart and (stands_out or name == "query"))
    return not above or (len(above) <= 3 and (apart or stands_out))


def _heads_table(sample: Sequence[Record], n: int, *, known: bool) -> bool:
    cells = sample[n][1]
    below = first_block(sample[n + 1 :], 30)
    if isinstance(cells, BrokenLine) or is_comment(cells):
        return False
    if [cell.strip() for cell in cells] == ["", *map(str, range(len(cells) - 1))] and len(cells) > 1:
        return True  # pandas' names for columns that have none
    own = [kind(cell) for cell in cells]
    if filled(cells) < 2 and (
        not known or (below and filled(below[0]) > 1 and any(c.strip() for c in cells[:1]))
    ):
        return False  # a title, even if it reads "Keywords"
    values = [cell for cell, its in zip(cells, own, strict=True) if its in ("number", "date", "url")]
    periods = all(
        kind(cell) == "date" or re.fullmatch(r"\s*(19|20)\d\d([-/]\d\d)?\s*", cell) for cell in values
    )
    if values and not (known and periods and own[0] not in ("number", "date")):
        return False
    kinds = column_kinds(below, len(cells))
    contrast = any(
        (its in ("text", "code") and column in _TYPED and not re.search(r"\d$", cell))
        or (column == "code" and (names_id(cell) or (its == "text" and _only_codes(below, at))))
        or (column == "empty" and its == "text" and len(below) > 1 and all(len(c.split()) < 2 for c in cells))
        for at, (cell, its, column) in enumerate(zip(cells, own, kinds, strict=True))
    )
    # Names are written alike. "small kettle,Breakout" is a row with a word in place of a figure.
    mixed = cells[0][:1].islower() and any(cell[:1].isupper() for cell in cells) and kinds[0] == "text"
    if not (known or (contrast and not (mixed and len(cells) == 2))):
        return False
    above = [row for _, row in sample[:n] if filled(row) >= max(2, filled(cells)) and not is_comment(row)]
    if not above:
        return True
    # Full rows above it are data, unless they are unlike the rows below, or a gap sets a known name apart.
    if any(column in _TYPED for column in kinds):
        return contrast and column_kinds(above, len(cells)) != kinds
    return known and (not filled(sample[n - 1][1]) or all(row[0].rstrip().endswith(":") for row in above))


def _only_codes(rows: Sequence[Sequence[str]], at: int) -> bool:
    """Whether a column is surely of codes. One "ga", or those of "rome, ga", prove nothing."""
    column = [cells[at] for cells in rows if at < len(cells)]
    if all(re.search(r"\d", cell) for cell in column):
        return True
    return len(column) > 1 and all(kind(cell) != "text" and cell[:1] != " " for cell in column)


def _after_titles(sample: Sequence[Record], starts: list[int]) -> int:
    """Without a header to go by, a few lone cells at the top are titles if a gap sets them apart.

    Over rows with figures, the last of them may stand after the gap, as the name of a section.
    """
    first = next((n for n in starts if filled(sample[n][1]) > 1 and not is_comment(sample[n][1])), starts[0])
    above = [n for n in starts if n < first and not is_comment(sample[n][1])]
    figures = any(kind(cell) == "number" for _, cells in sample[first : first + 30] for cell in cells[1:])
    apart = any(not filled(cells) for _, cells in sample[max(0, first - 1 - figures) : first])
    return first if not above or (len(above) <= 3 + figures and apart) else above[0]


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
