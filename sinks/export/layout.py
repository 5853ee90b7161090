"""The two shapes of an export: a flat table, and objects that nest. The user's columns keep their names."""

from collections.abc import Iterable, Iterator
from itertools import product

from querymill.sinks.export.columns import ColumnType
from querymill.sinks.export.listing import ExportedHit, ListedRow, Listing
from querymill.sinks.export.text import free_name


class _Layout:
    def __init__(self, listing: Listing) -> None:
        self.columns: dict[str, ColumnType] = dict(listing.columns)
        self.renamed: dict[str, str] = {}  # the columns that gave way to one of the user's
        self._own = list(listing.columns)
        self._each = {role: self._add(role, kind) for role, kind in listing.each.items()}

    def _add(self, name: str, kind: ColumnType = "text") -> str:
        self.columns[free := free_name(name, self.columns)] = kind
        if free != name:
            self.renamed[name] = free
        return free


class FlatLayout(_Layout):
    def __init__(self, listing: Listing, top: int, passages: int) -> None:
        super().__init__(listing)
        self._labels, self._passages = list(listing.labels), passages
        names = ["status", "error"]
        for rank in range(1, top + 1):
            names += [f"url_{rank}", f"title_{rank}", f"snippet_{rank}"]
            names += [f"{part}_{rank}_{n + 1}" for n in range(passages) for part in ("heading", "passage")]
        self._width = len(names)
        for label, name in product(self._labels, names):
            self._add(f"{label}_{name}" if label else name)

    def shape(self, rows: Iterable[ListedRow]) -> Iterator[list[object]]:
        for row in rows:
            values = [*map(row.cells.get, self._own), *map(row.each.get, self._each)]
            searches = {search.label: search for search in row.searches}
            for label in self._labels:
                end = len(values) + self._width
                search = searches.get(label)  # a stream that was cut short can end within a row
                values += (search.status, search.error) if search else ("pending", None)
                for hit in search.hits if search else ():
                    values += self._hit(hit)
                values += [None] * (end - len(values))
            yield values

    def _hit(self, hit: ExportedHit) -> list[str | None]:
        values = [hit.url, hit.title, hit.snippet]
        for passage in hit.passages or ():
            values += (passage.heading, passage.text)
        return values + [None] * (3 + 2 * self._passages - len(values))


class NestedLayout(_Layout):
    def __init__(self, listing: Listing) -> None:
        super().__init__(listing)
        self._searches = self._add("searches")

    def shape(self, rows: Iterable[ListedRow]) -> Iterator[dict[str, object]]:
        for row in rows:
            each = {name: row.each.get(role) for role, name in self._each.items()}
            yield {**row.cells, **each, self._searches: row.searches}
