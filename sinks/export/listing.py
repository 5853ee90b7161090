"""A run folder's list in its own order, each row with its searches and their hits.

The tables are in the order in which rows finished. DuckDB's joins and sorts hold thousands of rows at once,
whatever their size, so the tables are copied a row at a time into a temporary SQLite file and joined there.
"""

import pickle
import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time
from itertools import chain, groupby
from operator import attrgetter, itemgetter
from typing import Any, Literal, TypeAlias

import msgspec
from duckdb import DuckDBPyConnection
from msgspec import UNSET, Struct, UnsetType

from querymill.sinks.export.origin import Origin
from querymill.sinks.export.text import as_string, free_name
from querymill.stages.options import KEY_OPTIONS

# A `url` is text that a sheet makes a link of. An `instant` has a time zone.
ColumnType: TypeAlias = Literal[
    "text", "url", "integer", "real", "boolean", "date", "datetime", "instant", "time"
]

_PARSERS = {"date": date.fromisoformat, "datetime": datetime.fromisoformat, "time": time.fromisoformat}
_KINDS = {float: "real", bool: "boolean", date: "date"}
# The first type that can hold every kind of value in a column is the column's.
_HOLDS: dict[ColumnType, set[str]] = {
    "integer": {"integer", "long"},
    "real": {"integer", "real"},
    "boolean": {"boolean"},
    "date": {"date"},
    "datetime": {"date", "datetime"},
    "instant": {"instant"},
    "time": {"time"},
}
_decode = msgspec.json.Decoder(dict[str, Any]).decode


def read_cells(cells: str | None, types: str | None = None) -> dict[str, Any]:
    """From the `cells` and `cell_types` of `inputs`."""
    values = _decode(cells or "{}")
    for name, kind in _decode(types).items() if types else ():
        with suppress(KeyError, TypeError, ValueError):  # it then stays as it was stored
            values[name] = _PARSERS[kind](values[name])
    return values


class ColumnTypes:
    """Is shown every row, and keeps the columns in the order in which they first came."""

    def __init__(self) -> None:
        self._kinds = defaultdict[str, set[str]](set)

    def see(self, cells: Mapping[str, object]) -> None:
        for name, value in cells.items():
            kinds = self._kinds[name]
            if "text" not in kinds and value is not None and value != "":
                kinds.add(_kind(value))

    def result(self) -> dict[str, ColumnType]:
        return {
            name: next((each for each, held in _HOLDS.items() if kinds and kinds <= held), "text")
            for name, kinds in self._kinds.items()
        }


def _kind(value: object) -> str:
    if type(value) is int:  # a float holds no `long` exactly
        return "integer" if abs(value) <= 2**53 else "long" if abs(value) < 2**63 else "text"
    if type(value) is datetime:
        return "instant" if value.tzinfo else "datetime"
    if type(value) is time:
        return "text" if value.tzinfo else "time"
    return _KINDS.get(type(value), "text")


_SCHEMA = """
PRAGMA journal_mode = OFF; PRAGMA cache_size = -48000; PRAGMA temp_store = FILE;
CREATE TABLE list (number, id, query_id, label, query, each, cell_types, cells);
CREATE TABLE outcomes (query_id, status, provider, fetched_at);
CREATE TABLE errors (query_id, error);
CREATE TABLE hits (query_id, hits);
CREATE TABLE pages (canonical_url, error, content_type, title, text);
CREATE TABLE joined (added, key, record);
"""
_ISO = "'%Y-%m-%dT%H:%M:%SZ'"
_HITS = f"""
SELECT query_id, json_object(
    'rank', rank, 'position', position, 'url', url, 'canonical_url', canonical_url, 'domain', domain,
    'title', title, 'snippet', snippet, 'published_at', strftime(published_at::TIMESTAMP, {_ISO}),
    'extra', extra::JSON, 'text', {{}}
) FROM results WHERE rank <= {{}}
"""
_OUTCOMES = f"SELECT query_id, status, provider, strftime(fetched_at::TIMESTAMP, {_ISO}) FROM queries"
_ERRORS = "SELECT query_id, concat_ws(': ', kind, message) FROM errors"
_PAGES = "SELECT canonical_url, error, content_type, title, text FROM pages"
_INPUTS = "SELECT row_number, query_id, label, query, each, cell_types, cells FROM inputs"
_JOINED = """
SELECT number, each, cells, cell_types, query_id, label, query, coalesce(status, 'pending'),
    iif(status = 'failed', error, NULL), provider, fetched_at
FROM list LEFT JOIN outcomes USING (query_id) LEFT JOIN errors USING (query_id) ORDER BY {}
"""
_TELLING = ("label", *KEY_OPTIONS, "provider")  # shown, with no list, if they vary


class ExportedHit(Struct, gc=False):
    rank: int
    position: int | None
    url: str
    canonical_url: str
    domain: str | None
    title: str | None
    snippet: str | None
    published_at: str | None
    text_source: Literal["page", "provider"] | None = None
    page_error: str | None = None
    content_type: str | None = None  # of the page
    text: str | UnsetType | None = None
    passages: list[Any] | UnsetType = UNSET
    extra: dict[str, Any] | None = None  # the provider's further fields

    def field(self, name: str) -> object:
        """One of `extra`, for a column."""
        return _joined_if_list((self.extra or {}).get(name))


class ExportedSearch(Struct, gc=False):
    query_id: str
    label: str | None
    query: str
    status: str
    error: str | None
    provider: str | None
    fetched_at: str | None
    hits: list[ExportedHit]


class ListedRow(Struct, gc=False):
    """One input row, for one combination of `--each`."""

    number: int  # `inputs.row_number`
    cells: dict[str, Any]
    each: dict[str, Any]
    searches: list[ExportedSearch]
    added: list[tuple[Sequence[object], bool]] = []  # what each `AddedColumns.fill` gave


@dataclass
class AddedColumns:
    """Columns that other code adds to an export, in every format.

    `fill` is called for each row, in the list's order. It returns a value for each of `types`, and whether
    a person should check them, which a sheet shows by colour.

    `sql` is a query over the folder's tables, whose first column is `row_number` or `query_id`. Beside each
    row, `fill` is given the records that have its number, or the id of one of its searches.
    """

    types: Mapping[str, ColumnType]
    fill: Callable[[ListedRow, list[tuple[Any, ...]]], tuple[Sequence[object], bool]]
    sql: str | None = None
    hits: int = 0  # how many of each search's hits `fill` looks at
    with_text: bool = False  # and whether at their `text`


_decode_hits = msgspec.json.Decoder(list[ExportedHit]).decode


class Listing:
    """Reads the list from a folder's views at once, and the answers at `load`. Close it."""

    def __init__(self, folder: DuckDBPyConnection, origin: Origin) -> None:
        self.origin = origin
        self.has_query = True  # the user's own column "query" holds what was searched for
        self.count = self._last_row = 0
        self.labels: dict[str | None, None] = {}  # of the templates, in order
        self.statuses = Counter[str]()  # of the searches
        self.left_out = 0  # finished searches that are not in the list
        self.added: Sequence[AddedColumns] = ()
        self._folder = folder
        self._with_text = False
        self._db = sqlite3.connect("")  # a file with no name, which goes however the process ends
        try:
            self._db.executescript(_SCHEMA)
            cells, each, fields = ColumnTypes(), ColumnTypes(), ColumnTypes()
            for (extra,) in self._read("SELECT extra FROM results WHERE extra IS NOT NULL"):
                fields.see(read_cells(extra))
            self._insert("list", self._listed(cells, each))
            self.recorded = bool(self.count)  # if not, the finished searches stand in for the list
            if not self.recorded:
                self._insert("list", self._finished(cells))
        except BaseException:
            self.close()
            raise
        self.columns, self.each = cells.result(), each.result()
        self.hit_fields = fields.result()  # the keys of the hits' `extra`, with their types
        self.has_query &= "query" in self.columns
        if not origin.fits(self._last_row, self.columns):
            self.origin = Origin()

    def template_columns(self, label: str | None) -> list[str]:
        """The user's columns that a search is made of, in the template's order. Call it before `load`.

        Where the folder has no record of them, they are those whose cells stand in most of the first queries.
        """
        if self.origin.templates:
            return self.origin.templates.get(label or "", [])
        first = "SELECT query, cells FROM inputs WHERE label IS NOT DISTINCT FROM ? LIMIT 200"
        sample = self._folder.execute(first, [label]).fetchall()
        places: dict[str, list[tuple[int, int]]] = {}
        for query, cells in sample:
            for name, value in read_cells(cells).items():
                if (text := " ".join(str(value or "").split())) and _stands_in(text, query):
                    places.setdefault(name, []).append((query.find(text), -len(text)))
        usual = {name: sorted(at)[len(at) // 2] for name, at in places.items() if len(at) * 2 > len(sample)}
        return sorted(usual, key=usual.__getitem__)

    def load(self, top: int | None, *, with_text: bool, added: Sequence[AddedColumns] = ()) -> None:
        """Take the outcomes and their `top` hits. After this the folder is no longer needed."""
        self.added = added
        self._with_text = with_text = with_text or any(each.with_text for each in added)
        depth = "rank" if top is None else max([top, 1, *(each.hits for each in added)])
        for n, each in enumerate(added):
            records = self._read(each.sql) if each.sql else ()
            self._insert("joined", ((n, record[0], pickle.dumps(record)) for record in records))
        hits = groupby(self._read(_HITS.format("text" if with_text else "NULL", depth)), itemgetter(0))
        self._insert("hits", ((key, ",".join([hit for _, hit in group])) for key, group in hits))
        if with_text:
            self._insert("pages", self._read(_PAGES))
        self._insert("errors", self._read(_ERRORS))
        self._insert("outcomes", self._read(_OUTCOMES))
        self._db.execute("CREATE INDEX by_url ON pages (canonical_url)")
        self._db.execute("CREATE INDEX by_key ON joined (added, key)")
        for table in ("hits", "errors", "outcomes"):
            self._db.execute(f"CREATE INDEX {table}_by_id ON {table} (query_id)")

    def rows(self) -> Iterator[ListedRow]:
        """To be read once. `statuses` and `left_out` are known at its end."""
        typed = [name for name, kind in self.columns.items() if kind != "text"]
        joined = self._db.execute(_JOINED.format("list.rowid" if self.recorded else "length(id), id, number"))
        [(self.left_out,)] = self._db.execute("SELECT count(*) FROM outcomes")
        cells: dict[str, Any] = {}
        for (number, each), group in groupby(joined, itemgetter(0, 1)):
            first = next(group)
            if first[2] is not None:
                cells = read_cells(first[2], first[3])
                cells.update((name, None) for name in typed if cells.get(name) == "")
            searches = [self._search(*one[4:]) for one in chain([first], group)]
            row = ListedRow(number, cells, read_cells(each), searches)
            for n, added in enumerate(self.added):
                row.added.append(added.fill(row, self._joined(n, row) if added.sql else []))
            yield row

    def close(self) -> None:
        self._db.close()

    def _joined(self, added: int, row: ListedRow) -> list[tuple[Any, ...]]:
        sql = "SELECT record FROM joined WHERE added = ? AND key = ? ORDER BY rowid"
        keys = [row.number, *(search.query_id for search in row.searches)]
        return [pickle.loads(record) for key in keys for (record,) in self._db.execute(sql, (added, key))]

    def _read(self, sql: str) -> Iterator[tuple[Any, ...]]:
        return iter(self._folder.execute(sql).fetchone, None)

    def _insert(self, table: str, rows: Iterable[tuple[Any, ...]]) -> None:
        width = len(self._db.execute(f"SELECT * FROM {table} LIMIT 0").description)
        self._db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * width)})", rows)

    def _listed(self, cell_types: ColumnTypes, each_types: ColumnTypes) -> Iterator[tuple[Any, ...]]:
        """A row's cells are kept only with its first search."""
        last, own = (None, None), {}
        for number, query_id, label, query, each, types, cells in self._read(_INPUTS):
            if new := number != last[0]:
                cell_types.see(own := read_cells(cells, types))
            if self.has_query and str(own.get("query", query) or "").strip() != query:
                self.has_query = False
            if last != (last := (number, each)):
                each_types.see(read_cells(each))
                self.count += 1
            self.labels[label], self._last_row = None, number
            yield number, None, query_id, label, query, each, types, (cells or "{}") if new else None

    def _finished(self, cell_types: ColumnTypes) -> Iterator[tuple[Any, ...]]:
        """A row for each finished search: its id, query and other columns, and the options that vary."""
        varies = ", ".join(f"min({name}) < max({name})" for name in _TELLING)
        [wanted] = self._folder.execute(f"SELECT count(id) > 0, true, {varies} FROM queries").fetchall()
        names = [name for name, shown in zip(("id", "query", *_TELLING), wanted, strict=True) if shown]
        self.labels[None] = None
        found = self._read(f"SELECT query_id, id, query, extra, {', '.join(names)} FROM queries")
        for self.count, (query_id, id, query, extra, *values) in enumerate(found, 1):
            carried = read_cells(extra)
            cells = {free_name(name, carried): value for name, value in zip(names, values, strict=True)}
            cell_types.see(cells := cells | carried)
            yield self.count, id, query_id, None, query, None, None, msgspec.json.encode(cells).decode()

    def _search(
        self, query_id: str, label: str | None, query: str, status: str, *more: Any
    ) -> ExportedSearch:
        error, provider, fetched_at = more
        hits = self._hits(query_id) if status == "ok" else []
        self.left_out -= status != "pending"
        if (status == "ok" and not hits) or (status == "failed" and error is None):
            status, provider, fetched_at = "pending", None, None  # a run is taking it out, to redo it
        self.statuses[status] += 1
        return ExportedSearch(query_id, label, query, status, error, provider, fetched_at, hits)

    def _hits(self, query_id: str) -> list[ExportedHit]:
        stored = self._db.execute("SELECT hits FROM hits WHERE query_id = ?", (query_id,))
        hits = sorted(_decode_hits(f"[{','.join([each for (each,) in stored])}]"), key=attrgetter("rank"))
        for hit in hits if self._with_text else ():
            hit.text_source = "provider" if hit.text else None
            page = "SELECT error, content_type, title, text FROM pages WHERE canonical_url = ?"
            for error, content_type, title, text in self._db.execute(page, (hit.canonical_url,)):
                hit.page_error = error
                if text:
                    hit.text, hit.text_source, hit.content_type = text, "page", content_type
                    hit.title = hit.title or title
        return hits


def _stands_in(text: str, query: str) -> bool:
    return text in query and bool(re.search(rf"(?<!\w){re.escape(text)}(?!\w)", query))


def _joined_if_list(value: object) -> object:
    """A list of plain values, such as authors, reads better in a cell than its JSON."""
    if isinstance(value, list) and not any(isinstance(each, list | dict) for each in value):
        return "; ".join(map(as_string, value))
    return None if value == "" else value
