"""The rows of a CSV file or a sheet, without the titles, totals and other tables around them."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain

from querymill.config.options import shown
from querymill.sources.columns import assign, kind
from querymill.sources.delimited import Broken, Record
from querymill.sources.layout import Layout, column_kinds, filled, first_block, is_comment
from querymill.sources.reading import Reading
from querymill.sources.rows import as_json, bad_row, make_row, obey
from querymill.stages.records import Row
from querymill.stages.text import storable

_TOTALS = ("Total", "TOTAL", "Grand", "Sum", "SUM", "Gesamt", "Итого", "合計", "合计", "总计")
_TOTAL = re.compile(
    r"(grand )?(totals?|totale|sum|summe|gesamt\w*|итого|合計|合计|总计)(:.*)?", re.IGNORECASE
)
_RULE = re.compile(r"\s*:?---[-+:]*\s*")  # under the header of a Markdown or psql table
_MAX_TOTALS = 20


class Table:
    """Reads records by the layout that was found in `sample`, their start."""

    def __init__(
        self, reading: Reading, sample: Sequence[Record], layout: Layout, delimiter: str = ""
    ) -> None:
        self._reading, self._delimiter = reading, delimiter
        line, first = sample[layout.start]
        self._first_line = line + layout.header
        body = sample[layout.start + layout.header :]
        block = first_block(body)
        self._header = [cell.strip(" \t\xa0\ufeff") for cell in first] if layout.header else None
        widths = [len(cells) for cells in block] or [len(first)]
        self._width = len(first) if layout.header else max(sorted(set(widths)), key=widths.count)
        self._kinds = column_kinds(block, self._width)
        if "empty" in self._kinds:
            self._kinds = column_kinds([cells for _, cells in body], self._width)
        names = self._header or [*(cell.strip() for cell in first), *[""] * self._width][: self._width]
        self._describe(sample, layout)
        self._roles = assign(reading, names, self._kinds, named=layout.header)
        if reading.header is None and not layout.known:
            self._doubt_first_row(line, first, block)
        self._query = self._roles.pop("query")
        self._id = self._roles.pop("id", None)
        self._carried = self._carried_columns()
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

    def rows(self, records: Iterator[Record]) -> Iterator[Row]:
        """Read all the records, those of the sample included."""
        reading, width, at, id_at = self._reading, self._width, self._query, self._id
        carried, roles, after = self._carried, self._roles, self._after
        simple = not roles and all(named for _, _, named in carried)
        # A query that starts like this may be a totals row, a comment, a rule or the header again.
        suspects = (*_TOTALS, "#", "---", ":--", "\ufeff", *filter(None, (self._header or [])[at : at + 1]))
        initials = {suspect[0] for suspect in suspects}
        for record in records:
            if record[0] >= self._first_line:
                records = chain([record], records)
                break
        held: list[Record] = []  # totals rows, if the table ends after them
        others: dict[str, str] = {}
        gap = outside = False
        calm = simple  # nothing is pending, so a row of the usual shape needs no closer look
        for line, cells in records:
            if calm and len(cells) == width and type(cells) is list:
                query = cells[at].strip()
                whole = "\n" not in query and not (after and cells[after][:1] == " ")
                if query and whole and not (query[0] in initials and query.startswith(suspects)):
                    for n, name, _ in carried:
                        others[name] = cells[n]
                    extra = as_json(others) if carried else None
                    yield make_row(reading, line, cells[at], None if id_at is None else cells[id_at], extra)
                    continue
            if not filled(cells):
                gap = not self._spaced
                if gap:
                    self._leave_out(held)
            elif self._is_header(cells):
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
                message = f"a second table, headed {self._shown(cells)}, was left out."
                reading.warn("second table", f"{message} To search it, save it as a file of its own.", line)
            elif len(held) < _MAX_TOTALS and self._may_be_total(cells):
                held.append((line, cells))
            elif gap and self._is_footnote(cells):
                reading.warn("footnote", f"the note {self._shown(cells)} below the table was left out.", line)
            else:
                for record in held:
                    if self._is_labelled_total(record[1]):
                        self._leave_out([record])
                    else:
                        yield self._row(*record)
                held.clear()
                gap = False
                yield self._row(line, cells)
            calm = simple and not (gap or outside or held)
        self._leave_out(held)

    def _row(self, line: int, cells: list[str]) -> Row:
        reading, width = self._reading, self._width
        if isinstance(cells, Broken):
            return bad_row(reading, line, cells[0], cells.cause)
        if filled(cells[width:]) or self._is_shifted(cells):
            cause = f"the row has {len(cells)} cells and the table {width}"
            advice = (
                f". Put quotes around a cell that contains {shown(self._delimiter)}"
                if len(cells) > width
                else ""
            )
            return bad_row(reading, line, self._delimiter.join(cells), cause + advice)
        if self._after and len(cells) > self._after and re.fullmatch(" [^,]+", rest := cells[self._after]):
            doubt = f"{shown(rest.strip())} may be the rest of the query. If so, put quotes around the query"
            if kind(rest) == "text" and self._after in self._measures:
                return bad_row(reading, line, ",".join(cells), doubt)
            if kind(rest) == "text":
                reading.warn("comma", f"{doubt}.", line)
        if len(cells) < width:
            if any(named and n >= len(cells) for n, _, named in self._carried):
                reading.warn(
                    "short", f"the row has {len(cells)} of {width} cells; the rest count as empty.", line
                )
            cells = cells + [""] * (width - len(cells))
        others = {name: cells[n] for n, name, named in self._carried if named or cells[n].strip()}
        id = None if self._id is None else cells[self._id]
        row = make_row(reading, line, cells[self._query], id, as_json(others) if others else None)
        if self._delimiter and (breaks := row.query.count("\n")):
            message = f"the quoted query {shown(row.query)} runs over {breaks + 1} lines and counts as one."
            reading.warn("lines", message, line)
        obey(reading, row, {role: cells[n] for role, n in self._roles.items()})
        return row

    def _is_shifted(self, cells: list[str]) -> bool:
        """Whether the cells of a row of the wrong length are out of place."""
        if len(cells) == self._width or len(cells) <= self._query:
            return False
        if len(cells) < self._width and self._query and kind(cells[self._query]) in ("number", "date"):
            return self._kinds[self._query] == "text"
        return any(n < len(cells) and kind(cells[n]) == "text" for n in self._measures)

    def _carried_columns(self) -> list[tuple[int, str, bool]]:
        """The position and unique name of each, and whether it is kept even when empty."""
        carried: list[tuple[int, str, bool]] = []
        used: set[str] = set()
        for n, given in enumerate(self._header or [""] * self._width):
            if n not in (self._query, self._id, *self._roles.values()):
                name = storable(given) or f"column_{n + 1}"
                while name in used:
                    name += f"_{n + 1}"
                used.add(name)
                carried.append((n, name, bool(given) or self._kinds[n] != "empty"))
        return carried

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
                message = f"{self._shown(cells)} above the table was left out. To keep it, use --no-header."
                reading.warn("title", message, number)

    def _doubt_first_row(self, line: int, first: list[str], block: list[list[str]]) -> None:
        """Say so when no known name tells whether the first row is a header."""
        wordy = all(kind(cell) in ("text", "empty", "code") and len(cell.split()) <= 3 for cell in first)
        if self._header:
            message = f"{self._shown(first)} was taken for a header. If it is a row, use --no-header."
            self._reading.warn("first row", message, line)
        elif wordy and len(block) > 1 and "id" not in self._roles:
            message = f"{self._shown(first)} was read as a query. If it is a header, use --header."
            self._reading.warn("first row", message, line)

    def _is_header(self, cells: list[str]) -> bool:
        if self._header is None or len(cells) != self._width:
            return False
        return [cell.strip(' \t\xa0\ufeff"') for cell in cells] == self._header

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
        query = cells[self._query].strip() if self._query < len(cells) else ""
        if self._is_labelled_total(cells):
            return True
        if not any(n < len(cells) and n != self._id and cells[n].strip() for n in self._measures):
            return False
        if query:
            return query.startswith(_TOTALS) and bool(_TOTAL.fullmatch(query))
        has_id = self._id is not None and self._id < len(cells) and cells[self._id].strip()
        return not has_id and all(kind(cell) in ("number", "empty") for cell in cells)

    def _is_labelled_total(self, cells: list[str]) -> bool:
        """Whether another cell says that this row without a query is a total, wherever it stands."""
        if self._query < len(cells) and kind(cells[self._query]) != "empty":
            return False
        return any(_TOTAL.fullmatch(cell.strip()) or (cell == "All" and self._measures) for cell in cells)

    def _leave_out(self, totals: list[Record]) -> None:
        for line, cells in totals:
            self._reading.warn("totals", f"the totals row {self._shown(cells)} was left out.", line)
        totals.clear()

    def _shown(self, cells: list[str]) -> str:
        return shown(", ".join(cell.strip() for cell in cells if cell.strip()))
