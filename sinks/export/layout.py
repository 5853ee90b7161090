"""Which columns an export has, and how a listed row fills them. The user's columns keep their names."""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from typing import NamedTuple

from msgspec.structs import replace

from querymill.sinks.export.listing import ColumnType, ExportedHit, ListedRow, Listing
from querymill.sinks.export.text import free_name

_PASSAGE_COLUMNS: dict[str, ColumnType] = {
    "passage_id": "text",  # the same wherever that passage of that page comes
    "url": "url",
    "title": "text",
    "heading": "text",
    "text": "text",
    "start": "integer",
    "end": "integer",
    "match": "real",
}


class FlatRow(NamedTuple):
    number: int  # of the input row
    values: list[object]  # one for each column
    to_check: Sequence[int] = ()  # the positions of the values that a person should look at


class Layout:
    """What every shape starts with: the user's columns, and the values of `--each`."""

    def __init__(self, listing: Listing) -> None:
        self.columns: dict[str, ColumnType] = dict(listing.columns)
        self.renamed: dict[str, str] = {}  # the columns that gave way to one of the user's
        self.own = list(listing.columns)
        self._each = {role: self._add(role, kind) for role, kind in listing.each.items()}

    def _add(self, name: str, kind: ColumnType = "text") -> str:
        self.columns[free := free_name(name, self.columns)] = kind
        if free != name:
            self.renamed[name] = free
        return free

    def _start(self, row: ListedRow) -> list[object]:
        return [*map(row.cells.get, self.own), *map(row.each.get, self._each)]


class WideLayout(Layout):
    """A row for each input row: the added columns, and then each search's status and `top` hits."""

    def __init__(self, listing: Listing, top: int, passages: int) -> None:
        super().__init__(listing)
        self._fields = list(listing.hit_fields)
        self._labels, self._top, self._passages = list(listing.labels), top, passages
        for added in listing.added:
            for name, kind in added.types.items():
                self._add(name, kind)
        columns: dict[str, ColumnType] = {"status": "text", "error": "text"}
        for rank in range(1, top + 1):
            columns |= {f"url_{rank}": "url", f"title_{rank}": "text", f"snippet_{rank}": "text"}
            for name, kind in listing.hit_fields.items():
                columns[free_name(f"{name}_{rank}", columns)] = kind
            for n in range(1, passages + 1):
                columns |= {f"heading_{rank}_{n}": "text", f"passage_{rank}_{n}": "text"}
        self._width = len(columns)
        for label in self._labels:
            for name, kind in columns.items():
                self._add(f"{label}_{name}" if label else name, kind)

    def shape(self, rows: Iterable[ListedRow]) -> Iterator[FlatRow]:
        for row in rows:
            values, to_check = self._start(row), list[int]()
            for added, doubtful in row.added:
                to_check += range(len(values), len(values) + len(added)) if doubtful else ()
                values += added
            searches = {search.label: search for search in row.searches}
            for label in self._labels:
                end = len(values) + self._width
                search = searches.get(label)  # a stream that was cut short can end within a row
                if not search or search.status in ("failed", "pending"):
                    to_check += (len(values), len(values) + 1)
                values += (search.status, search.error) if search else ("pending", None)
                for hit in search.hits[: self._top] if search else ():
                    values += self._hit(hit)
                values += [None] * (end - len(values))
            yield FlatRow(row.number, values, to_check)

    def _hit(self, hit: ExportedHit) -> list[object]:
        values: list[object] = [hit.url, hit.title, hit.snippet, *map(hit.field, self._fields)]
        end = len(values) + 2 * self._passages
        for passage in hit.passages or ():
            values += (passage.heading, passage.text)
        return values + [None] * (end - len(values))


class NestedLayout(Layout):
    """An object for each input row, whose searches and their hits are lists."""

    def __init__(self, listing: Listing, top: int | None) -> None:
        super().__init__(listing)
        self._top = top
        self._added = [self._add(name) for added in listing.added for name in added.types]
        self._searches = self._add("searches")

    def shape(self, rows: Iterable[ListedRow]) -> Iterator[dict[str, object]]:
        for row in rows:
            each = {name: row.each.get(role) for role, name in self._each.items()}
            added = zip(self._added, (value for values, _ in row.added for value in values), strict=True)
            searches = [replace(search, hits=search.hits[: self._top]) for search in row.searches]
            yield {**row.cells, **each, **dict(added), self._searches: searches}


class PassageLayout(Layout):
    """A row for each passage of each hit."""

    def __init__(self, listing: Listing) -> None:
        super().__init__(listing)
        self._with_query = not listing.has_query
        if self._with_query:
            self._add("query")
        for name, kind in _PASSAGE_COLUMNS.items():
            self._add(name, kind)

    def shape(self, rows: Iterable[ListedRow]) -> Iterator[FlatRow]:
        for row in rows:
            for search in row.searches:
                start = self._start(row) + [search.query] * self._with_query
                for hit in search.hits:
                    for each in hit.passages or ():
                        same = f"{hit.canonical_url} {each.start} {each.text}"
                        id = blake2b(same.encode(), digest_size=8).hexdigest()
                        passage = (each.heading, each.text, each.start, each.end, each.match)
                        yield FlatRow(row.number, [*start, id, hit.url, hit.title, *passage])
