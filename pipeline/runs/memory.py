"""What `stages/dedup.py` remembers of finished searches, so that a later duplicate costs nothing.

A run has `FolderAnswers`, and a stream, which has no folder and may have no end, has `RecentAnswers`. Both
are on disk, so memory does not grow with the list.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
import trio
from msgspec.structs import fields as fields_of

from querymill.config.settings import Settings
from querymill.runs.ids import HashIndex, Numbers, as_numbers, earlier_copies
from querymill.sinks.folder.parts import part_path, read_part, scan
from querymill.sinks.folder.schema import SCHEMAS
from querymill.sinks.folder.writer import Folder
from querymill.stages.cache.settings import CacheSettings, Freshness
from querymill.stages.dedup import FindSimilar, Finished, Memory
from querymill.stages.identity import from_id, options_key, search_key
from querymill.stages.records import Answer, Feature, Hit, Query, UrlQuery
from querymill.stages.sqlite import Scratch, as_json
from querymill.stages.urls import as_url

_SCHEMA = """
CREATE TABLE keys (number INTEGER PRIMARY KEY, answer INTEGER);
CREATE TABLE answers (id INTEGER PRIMARY KEY, body BLOB);
"""
# The index holds how often the plan asks for a search, or else the part that has its answer, times `_PART`.
_ONCE, _OFTEN, _PART = 1, 2, 4
_MOST_ASKED_ONCE = 50_000

MOST_TTL_S = 3600  # older answers are the business of the cache, which knows their real age
FAILURE_TTL_S = 60  # enough for a burst of copies; a later one deserves a try of its own
_SWEEP_EVERY_S = 60
_ROW_BYTES = 150  # besides the body: the key, and the entries of both indexes
_RECENT_SCHEMA = """
CREATE TABLE recent (key TEXT UNIQUE, expires REAL, body BLOB);
CREATE INDEX by_expiry ON recent (expires);
"""

Item = TypeVar("Item", Hit, Feature)
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Finished).decode


class FolderAnswers:
    """The answer to a search that the plan has only once is not kept, unless `keeps_all`."""

    def __init__(self, folder: Folder, scratch: Scratch, *, keeps_all: bool) -> None:
        self.db = scratch.add(_SCHEMA)
        self.index = HashIndex(scratch)
        self._parts_read: set[int] = set()
        self._folder = folder
        self._keeps_all = keeps_all
        self._asked_once: set[str] = set()

    def load(self, numbers: Numbers, parts: Numbers) -> None:
        """Take the parts that hold some searches of an earlier run."""
        self.index.put(numbers, parts * _PART)

    def first_of_their_search(self, queries: Sequence[Query]) -> list[Query]:
        """Count these into the plan, and return one for each search that is new to it and the folder."""
        fit = [query for query in queries if not query.problem]
        known = self.index.get(numbers := _numbers([query.key for query in fit]))
        new = (known == 0) & (earlier_copies(numbers) == 0)
        self.index.put(numbers[new], known[new] + _ONCE)
        again = numbers[~new & (known < _OFTEN)]
        self.index.put(again, np.full(len(again), _OFTEN))
        return list(compress(fit, new.tolist()))

    def remember(self, searches: Sequence[Finished]) -> None:
        for done in searches:
            if done.key in self._asked_once:
                self._asked_once.remove(done.key)
                continue
            self._store(done)

    async def recall(self, keys: Sequence[str]) -> dict[str, Finished]:
        known = self.index.get(numbers := _numbers(keys))
        if not self._keeps_all:
            if len(self._asked_once) > _MOST_ASKED_ONCE:  # left by rows that stayed pending
                self._asked_once.clear()
            self._asked_once.update(compress(keys, once := (known == _ONCE).tolist()))
            if all(once):
                return {}
        for part in set((known // _PART).tolist()) - self._parts_read - {0}:
            found = await self._folder.offload(partial(_read_answers, self._folder.path, part))
            held_here = self.index.get(_numbers([done.key for done in found])) == part * _PART
            for done in compress(found, held_here.tolist()):
                self._store(done)
            self._parts_read.add(part)
        bodies = self.db.execute(
            "SELECT body FROM json_each(?) JOIN keys ON number = value JOIN answers ON answers.id = answer",
            as_json(numbers.tolist()),
        )
        wanted = set(keys)
        return {done.key: done for (body,) in bodies if (done := _decode(body)).key in wanted}

    def _store(self, done: Finished) -> None:
        answer = self.db.execute("INSERT INTO answers (body) VALUES (?)", (_encode(done),)).lastrowid
        self.db.execute("REPLACE INTO keys VALUES (?, ?)", (from_id(done.key), answer))


def _numbers(keys: Sequence[str]) -> Numbers:
    return as_numbers(keys, 32)


def _read_answers(folder: Path, part: int) -> list[Finished]:
    """All the answers of an earlier run's part, read when a duplicate first needs one of them."""
    hits, features = _items(folder, "results", part, Hit), _items(folder, "features", part, Feature)
    found, columns = [], [name for name in SCHEMAS["queries"].names if name != "extra"]
    for row in read_part(part_path(folder, "queries", part), columns).to_pylist():
        if row["status"] != "failed" and row["source"] in ("provider", "cache"):
            query_id, provider, price = row["query_id"], row["provider"], row["cost_usd"] + row["saved_usd"]
            answer = Answer(
                provider, row["sent_query"], hits[query_id], row["warnings"], row["dropped_hits"], price
            )
            answer.features = features[query_id]
            if bought := row["fetched_at"] or (row["source"] == "provider" and row["finished_at"]):
                answer.fetched_at = bought.timestamp()
            found.append(Finished(row["search_key"], query_id, provider, answer, None))
    return found


def _items(folder: Path, table: str, part: int, kind: type[Item]) -> defaultdict[str, list[Item]]:
    by_query = defaultdict(list)
    if (path := part_path(folder, table, part)).exists():
        columns = (
            read_part(path, ["query_id", *(field.name for field in fields_of(kind))]).to_pydict().values()
        )
        for query_id, *fields in zip(*columns, strict=True):
            by_query[query_id].append(kind(*fields))
    return by_query


@dataclass(slots=True)
class FailSafe:
    """A memory that reports a full disk and then does nothing, so that no answer in flight is dropped."""

    memory: Memory
    on_error: Callable[[Exception], None]
    failed: bool = False

    def remember(self, searches: Sequence[Finished]) -> None:
        try:
            if not self.failed:
                self.memory.remember(searches)
        except sqlite3.Error as error:
            self._fail(error)

    async def recall(self, keys: Sequence[str]) -> dict[str, Finished]:
        try:
            if not self.failed:
                return await self.memory.recall(keys)
        except sqlite3.Error as error:
            self._fail(error)
        return {}

    def _fail(self, error: Exception) -> None:
        self.failed = True
        self.on_error(error)


class RecentAnswers(Scratch):
    """Keeps an answer for an hour, or less if the cache would. Past the cache's size, the oldest go first."""

    def __init__(self, path: Path, settings: CacheSettings) -> None:
        super().__init__(path, _RECENT_SCHEMA, cache_mb=8)
        self._ttl = Freshness(settings).ttl
        self._room = settings.max_mb * 2**20
        self._sweep_at = 0.0

    def remember(self, searches: Sequence[Finished]) -> None:
        now = trio.current_time()
        if now >= self._sweep_at:
            self._sweep_at = now + _SWEEP_EVERY_S
            self._drop("expires <= ?", now)
        for done in searches:
            ttl = min(self._ttl(done.answer.sent_query), MOST_TTL_S) if done.answer else FAILURE_TTL_S
            row = (done.key, now + ttl, body := _encode(done))
            while not self.db.execute("INSERT OR IGNORE INTO recent VALUES (?, ?, ?)", row).rowcount:
                self._drop("key = ?", done.key)
            self._room -= len(body) + _ROW_BYTES
            while self._room < 0:
                self._drop("rowid = (SELECT min(rowid) FROM recent)")

    async def recall(self, keys: Sequence[str]) -> dict[str, Finished]:
        fresh = self.db.execute(
            "SELECT key, body FROM recent WHERE key IN (SELECT value FROM json_each(?)) AND +expires > ?",
            (*as_json(keys), trio.current_time()),
        )
        return {key: _decode(body) for key, body in fresh}

    def _drop(self, where: str, *parameters: object) -> None:
        gone = self.db.execute(f"DELETE FROM recent WHERE {where} RETURNING length(body)", parameters)
        self._room += sum(size + _ROW_BYTES for (size,) in gone)


@contextmanager
def open_similar(settings: Settings, scratch: Path, folder: Path | None) -> Iterator[FindSimilar | None]:
    """Semantic dedup, which starts out knowing the folder's answered searches."""
    if not settings.config.similar.enabled:
        yield None
        return
    from querymill.stages.similar.index import SimilarIndex

    async def find(queries: Sequence[Query]) -> list[str | None]:
        items = [(q.text, options_key(q.options), q.key) for q in queries if not isinstance(q, UrlQuery)]
        matches = dict(zip(items, await trio.to_thread.run_sync(index.match, items), strict=True))
        return [matches.get((q.text, options_key(q.options), q.key)) for q in queries]

    with closing(SimilarIndex(settings.config.similar, scratch)) as index:
        columns = ["query", "search_key", "status", "source"]
        for rows in scan(folder, "queries", columns) if folder else ():
            # A row's own options are not stored; its key tells whether it had the run's.
            index.remember(
                [
                    (text, options_key(settings.options), key)
                    for text, key, status, source in zip(*rows.to_pydict().values(), strict=True)
                    if status != "failed" and source in ("provider", "cache") and not as_url(text)
                    if key == search_key(text, settings.options)
                ]
            )
        yield find
