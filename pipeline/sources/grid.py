"""The table in a CSV file or a sheet, without the titles, totals and other tables around it."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, dropwhile, islice

from querymill.config.options import shown
from querymill.sources.cells import Cells, Table, Unreadable
from querymill.sources.columns import assign, kind, locate
from querymill.sources.delimited import Broken, Record
from querymill.sources.layout import Layout, column_kinds, filled, find_layout, first_block, is_comment
from querymill.sources.reading import Reading, sampled
from querymill.stages.text import storable

_TOTALS = ("Total", "TOTAL", "Grand", "Sum", "SUM", "Gesamt", "Итого", "合計", "合计", "总计")
_TOTAL = re.compile(
    r"(grand )?(totals?|totale|sum|summe|gesamt\w*|итого|合計|合计|总计)(:.*)?", re.IGNORECASE
)
_RULE = re.compile(r"\s*:?---[-+:]*\s*")  # under the header of a Markdown or psql table
_AROUND_NAMES = " \t\xa0\ufeff"
_MAX_TOTALS = 20


def take_sample(records: Iterator[Record]) -> list[Record]:
    """The first records, from the first one that is not empty."""
    return sampled(dropwhile(lambda record: not filled(record[1]), records))


def read_grid(
    reading: Reading,
    records: Iterator[Record],
    sample: Sequence[Record] | None = None,
    delimiter: str = "",
    layout: Layout | None = None,
) -> Table:
    """Find the table in `records`, judging by `sample`, a copy of their start, or else by reading ahead."""
    if sample is None:
        sample = take_sample(records)
        records = chain(sample, records)
    if not any(filled(cells) for _, cells in sample):
        return Table()
    grid = _Grid(reading, sample, layout or find_layout(reading, sample), delimiter)
    return Table(grid.names, grid.roles, grid.rows(records), grid.needed)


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
        self._kinds = column_kinds(block, self._width)
        if "empty" in self._kinds:
            self._kinds = column_kinds([cells for _, cells in body], self._width)
        names = self._header or [*(cell.strip() for cell in first), *[""] * self._width][: self._width]
        self._describe(sample, layout)
        roles = assign(reading, names, self._kinds, named=layout.header)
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
        self._measures = [
            n for n, its in enumerate(self._kinds) if its in ("number", "date") and n != self._query
        ]
        # In a file of tight commas, ", " after the query is a comma that belongs to it.
        after = self._query + 1
        rows = [first] if layout.header else block
        spaced = sum("".join(cells[after : after + 1]).startswith(" ") for cells in rows) * 2 > len(rows)
        self._after = after if delimiter == "," and after < self._width and not spaced else 0
        gaps = sum(not filled(cells) for _, cells in body)
        self._spaced = gaps > 3 and gaps * 3 > len(body)  # a gap that follows every row ends nothing

    def rows(self, records: Iterator[Record]) -> Iterator[Cells]:
        """Read all the records, those of the sample included."""
        reading, names, width, at, after = self._reading, self.names, self._width, self._query, self._after
        # A query that starts like this may be a totals row, a comment, a rule or the header again.
        suspects = (*_TOTALS, "#", "---", ":--", "\ufeff", *filter(None, (self._header or [])[at : at + 1]))
        initials = {suspect[0] for suspect in suspects}
        first = list(islice(dropwhile(lambda record: record[0] < self._first_line, records), 1))
        held: list[Record] = []  # totals rows, if the table ends after them
        gap = outside = False
        calm = not self._padding  # nothing is pending, so a row of the usual shape needs no closer look
        for line, cells in chain(first, records):
            if calm and len(cells) == width and type(cells) is list:
                query = cells[at].strip()
                whole = "\n" not in query and not (after and cells[after][:1] == " ")
                if query and whole and not (query[0] in initials and query.startswith(suspects)):
                    yield line, names, cells
                    continue
            if not filled(cells):
                gap = not self._spaced
                if gap:
                    self._leave_out(held)
            elif [cell.strip(_AROUND_NAMES + '"') for cell in cells] == self._header:
                self._leave_out(held)
                reading.warn("header again", "the header comes again and was left out.", line)
                gap = outside = False
            elif all(_RULE.fullmatch(cell) for cell in cells if cell.strip()):
                continue
            elif outside:
                reading.warn("outside", "a row of that second table was left out.", line)
            elif is_comment(cells) and filled(cells) == 1 and (width > 1 or cells[0].startswith("# -")):
                reading.warn("comment", f"the comment {shown(cells[0])} was left out.", line)
            elif gap and self._starts_table(cells):
                outside = True
                message = f"a second table, headed {_shown(cells)}, was left out."
                reading.warn("second table", f"{message} To search it, save it as a file of its own.", line)
            elif len(held) < _MAX_TOTALS and self._may_be_total(cells):
                held.append((line, cells))
            elif gap and self._is_footnote(cells):
                reading.warn("footnote", f"the note {_shown(cells)} below the table was left out.", line)
            else:
                for record in held:
                    if self._is_labelled_total(record[1]):
                        self._leave_out([record])
                    else:
                        yield self._named(*record)
                held.clear()
                gap = False
                yield self._named(line, cells)
            calm = not (self._padding or gap or outside or held)
        self._leave_out(held)

    def _named(self, line: int, cells: list[str]) -> Cells:
        """Give each cell its column's name, unless they cannot be matched."""
        reading, width, after = self._reading, self._width, self._after
        if isinstance(cells, Broken):
            return line, (), Unreadable(cells[0], cells.cause)
        if filled(cells[width:]) or self._is_shifted(cells):
            cause = f"the row has {len(cells)} cells and the table {width}"
            advice = f". Put quotes around a cell that contains {shown(self._delimiter)}"
            return line, (), Unreadable(self._delimiter.join(cells), cause + advice * (len(cells) > width))
        if 0 < after < len(cells) and re.fullmatch(" [^,]+", rest := cells[after]) and kind(rest) == "text":
            doubt = f"{shown(rest.strip())} may be the rest of the query. If so, put quotes around the query"
            if after in self._measures:
                return line, (), Unreadable(",".join(cells), doubt)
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
        if len(cells) < self._width and self._query and kind(cells[self._query]) in ("number", "date"):
            return self._kinds[self._query] == "text"
        return any(kind(_at(cells, n)) == "text" for n in self._measures)

    def _unique_names(self, with_role: set[int]) -> list[str]:
        """Where names are equal, the carried columns have the first claim, as theirs are stored."""
        places: dict[str, int] = {}
        for n in sorted(range(self._width), key=with_role.__contains__):
            name = storable(self._header[n] if self._header else "") or f"column_{n + 1}"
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

    def _starts_table(self, cells: list[str]) -> bool:
        """Whether a row after a gap is the header of something else."""
        names = [cell.strip() for cell in cells if cell.strip()]
        if len(names) < 2 or any(kind(name) != "text" and not name.isalpha() for name in names):
            return False
        if any(name[0].islower() and " " in name for name in names) or any(len(name) > 40 for name in names):
            return False
        under = [cells[n] for n in self._measures if n < len(cells)]
        capitals = all(name[0].isupper() for name in names)
        if not under:
            return capitals and len(cells) != self._width
        alike = capitals or len(cells) != self._width or bool(set(names).intersection(self._header or ()))
        return alike and all(kind(cell) in ("text", "code") for cell in under)

    def _is_footnote(self, cells: list[str]) -> bool:
        if self._width == 1 or filled(cells) > 1 or not cells[0].strip() or isinstance(cells, Broken):
            return False
        note = r"(source|notes?|generated|exported|downloaded|created|report|quelle)\b|[©*]|\(?\d+ rows?\b"
        return bool(re.match(note, cells[0], re.IGNORECASE)) and not cells[0][0].islower()

    def _may_be_total(self, cells: list[str]) -> bool:
        """Whether a row has figures, and in place of a query the word "Total" or nothing but figures."""
        if self._is_labelled_total(cells):
            return True
        if not any(_at(cells, n) for n in self._measures if n != self._id):
            return False
        if query := _at(cells, self._query):
            return query.startswith(_TOTALS) and bool(_TOTAL.fullmatch(query))
        return not _at(cells, self._id) and all(kind(cell) in ("number", "empty") for cell in cells)

    def _is_labelled_total(self, cells: list[str]) -> bool:
        """Whether another cell says that this row without a query is a total, wherever it stands."""
        labels = (_TOTAL.fullmatch(cell.strip()) or (cell == "All" and self._measures) for cell in cells)
        return kind(_at(cells, self._query)) == "empty" and any(labels)

    def _leave_out(self, totals: list[Record]) -> None:
        for line, cells in totals:
            self._reading.warn("totals", f"the totals row {_shown(cells)} was left out.", line)
        totals.clear()


def _at(cells: list[str], n: int | None) -> str:
    return "" if n is None or n >= len(cells) else cells[n].strip()


def _shown(cells: list[str]) -> str:
    return shown(", ".join(cell.strip() for cell in cells if cell.strip()))
