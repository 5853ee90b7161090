"""The cache stage. Look-ups and writes run on a thread, and writes are gathered for a moment first."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import NamedTuple, TypeVar

import msgspec
import trio

from querymill.stages.cache.settings import CacheSettings, Freshness
from querymill.stages.cache.store import CacheStore, Entry
from querymill.stages.errors import StorageError, cause_of
from querymill.stages.fetch.paging import Unfinished
from querymill.stages.identity import differs_in_url_case, former_key
from querymill.stages.records import Answer, ModelReply, Outcome, Page, Query

WRITE_EVERY_S = 0.25
REPLY_TTL_S = 90 * 86400  # a reply is kept under the texts that it is about, so it does not go stale
READ_BYTES = 4 * 2**20  # of answers at once
MOST_UNWRITTEN_BYTES = 16 * 2**20

T = TypeVar("T")
_encode = msgspec.msgpack.Encoder().encode


def _digest(text: str, size: int) -> bytes:
    return blake2b(text.encode(), digest_size=size).digest()


def _keyed(queries: Sequence[Query]) -> list[tuple[bytes, Query]]:
    """Each query with each key under which its answer may be stored."""
    keyed = [(bytes.fromhex(query.key), query) for query in queries]
    return keyed + [(bytes.fromhex(key), query) for query in queries if (key := former_key(query))]


def _by_bytes(queries: list[Query], sizes: dict[str, int]) -> Iterator[list[Query]]:
    """Those that have a size, in groups of about `READ_BYTES`."""
    group, total = [], 0
    for query in queries:
        if query.key in sizes:
            group.append(query)
            if (total := total + sizes[query.key]) >= READ_BYTES:
                yield group
                group, total = [], 0
    if group:
        yield group


class _Batch(NamedTuple):
    entries: dict[bytes, Entry]
    hits: int
    misses: int


class Cache:
    """`scopes` gives, for each provider of the chain in order, what its answers are kept under.

    `empty_scope` holds empty answers, which are final only for the chain that gave them. With `skip_empty`
    they are written but not read. Nor is anything read that was bought before the time `not_before`.
    """

    def __init__(
        self,
        store: CacheStore,
        settings: CacheSettings,
        scopes: Mapping[str, Sequence[str]],
        empty_scope: str,
        notify: Callable[[str], None],
        now: Callable[[], float] = time.time,
        *,
        skip_empty: bool = False,
        not_before: float = 0,
    ) -> None:
        self._store: CacheStore | None = store
        self._freshness = Freshness(settings)
        self._page_ttl = settings.page_ttl
        self._notify = notify
        self._now = now
        self._not_before = not_before
        self._empty = _digest(empty_scope, 8)
        self._unfinished = _digest(f"unfinished {empty_scope}", 8)
        self._write_to = {name: _digest(each[0], 8) for name, each in scopes.items()}
        self._read_from = [(name, _digest(scope, 8)) for name, each in scopes.items() for scope in each]
        self._read_from += [(name, self._empty) for name in list(scopes)[-1:] if not skip_empty]
        self._unwritten: dict[bytes, Entry] = {}
        self._unwritten_bytes = 0
        self._hits = self._misses = 0
        self._dirty = trio.Event()
        self._in_store = threading.Lock()
        self._thread = trio.CapacityLimiter(1)

    def is_empty(self) -> bool:
        return self._ask(CacheStore.is_empty) is not False

    def holds(self, queries: Sequence[Query]) -> dict[str, int]:
        """The size of each fresh answer, by search key. It blocks, but reads no answer."""
        found: dict[str, int] = {}
        now, keyed = self._now(), _keyed(queries)
        for _, scope in self._read_from:
            wanted = [(scope + key, query) for key, query in keyed if query.key not in found]
            keys = [key for key, _ in wanted]
            sizes = self._ask(CacheStore.sizes, keys, now) or {}
            sizes |= {key: (each.stored_at, len(each.body)) for key, each in self._waiting(keys).items()}
            for key, query in wanted if sizes else ():
                if key in sizes and self._is_fresh(query, sizes[key][0], now):
                    found[query.key] = sizes[key][1]
        return found

    def look_up(self, queries: Sequence[Query]) -> dict[str, Answer]:
        """Fresh answers, by search key. It blocks."""
        found: dict[str, Answer] = {}
        now, keyed = self._now(), _keyed(queries)
        for name, scope in self._read_from:
            wanted = [(scope + key, query) for key, query in keyed if query.key not in found]
            entries = self._get([key for key, _ in wanted], now)
            for key, query in wanted:
                if not (entry := entries.get(key)) or not self._is_fresh(query, entry.stored_at, now):
                    continue
                answer = self._decoded(key, entry, Answer)
                if not answer or differs_in_url_case(query.text, answer.sent_query):
                    continue
                fetched_at = answer.fetched_at = min(answer.fetched_at or entry.stored_at, entry.stored_at)
                if fetched_at >= self._not_before and fetched_at + self._freshness.max_age > now:
                    found.setdefault(query.key, answer)
                    if scope != self._empty or answer.provider not in self._write_to:
                        answer.provider = name
        return found

    def _is_fresh(self, query: Query, stored_at: float, now: float) -> bool:
        """By this run's rules, which may not be those under which it was stored."""
        return stored_at >= self._not_before and stored_at + self._freshness.ttl(query.text) > now

    async def run(
        self,
        inbox: trio.MemoryReceiveChannel[list[Query]],
        outbox: trio.MemorySendChannel[list[Query]],
        finish: Callable[[list[Outcome]], None],
    ) -> None:
        with inbox, outbox:
            async for window in inbox:
                while inbox.statistics().current_buffer_used:  # one trip to the thread for all that waits
                    window += inbox.receive_nowait()
                sizes, recalled = await self._on_thread(self.holds, window), set[str]()
                for group in _by_bytes(window, sizes):
                    found = await self._on_thread(self.look_up, group)
                    hits = [(query, found[query.key]) for query in group if query.key in found]
                    finish([Outcome(query, answer, "cache", answer.provider) for query, answer in hits])
                    recalled.update(found)
                self._hits += len(recalled)
                self._misses += len(window) - len(recalled)
                self._dirty.set()
                if misses := [query for query in window if query.key not in recalled]:
                    await outbox.send(misses)

    def put(self, outcomes: Sequence[Outcome]) -> None:
        """Keep whole answers that were just bought. Failures are never kept."""
        for outcome in outcomes:
            query, answer = outcome.query, outcome.result
            if isinstance(answer, Answer) and answer.whole and outcome.source == "provider":
                scope = self._write_to[answer.provider] if answer.hits else self._empty
                self._keep(scope + bytes.fromhex(query.key), self._freshness.lifetime(query.text), answer)

    async def unfinished(self, queries: Sequence[Query]) -> list[tuple[Query, Unfinished]]:
        """The pages and tickets that were bought toward these searches, where they are still fresh."""
        now, wanted = self._now(), {self._unfinished + bytes.fromhex(query.key): query for query in queries}
        return [
            (wanted[key], paid)
            for key, entry in (await self._on_thread(self._get, list(wanted), now)).items()
            if (paid := self._decoded(key, entry, Unfinished))
            and self._is_fresh(wanted[key], paid.begun_at, now)
        ]

    def put_unfinished(self, query: Query, paid: Unfinished) -> None:
        self._keep(self._unfinished + bytes.fromhex(query.key), self._freshness.lifetime(query.text), paid)

    async def page(self, name: str) -> Page | None:
        now = self._now()
        for key, entry in (await self._on_thread(self._get, [_digest(name, 20)], now)).items():
            ttl = min(self._page_ttl, self._freshness.max_age)
            if entry.stored_at >= self._not_before and entry.stored_at + ttl > now:
                return self._decoded(key, entry, Page)
        return None

    def put_page(self, name: str, page: Page) -> None:
        if page.status == "ok":
            self._keep(_digest(name, 20), self._page_ttl, page)

    def reply(self, key: str) -> ModelReply | None:
        """A model's reply on one field. It blocks."""
        now = self._now()
        for digest, entry in self._get([_digest(f"reply {key}", 20)], now).items():
            if entry.stored_at + self._freshness.max_age > now:
                return self._decoded(digest, entry, ModelReply)
        return None

    def put_reply(self, reply: ModelReply) -> None:
        if reply.finding.status != "failed":
            self._keep(_digest(f"reply {reply.key}", 20), REPLY_TTL_S, reply)

    async def write_behind(self) -> None:
        """Write what has been put, until cancelled, and then once more."""
        try:
            while True:
                await self._dirty.wait()
                await trio.sleep(WRITE_EVERY_S)
                await self._write()
        finally:
            with trio.CancelScope(shield=True):
                await self._write()

    def flush(self) -> None:
        """Write what has been put. It blocks."""
        if self._unwritten:
            self._written(*self._put(self._take()))

    def _keep(self, key: bytes, ttl: float, value: msgspec.Struct) -> None:
        if ttl and self._store:
            now = self._now()
            entry = self._unwritten[key] = Entry(now, now + ttl, _encode(value))
            self._unwritten_bytes += len(entry.body)
            self._dirty.set()
            if self._unwritten_bytes > MOST_UNWRITTEN_BYTES:  # the loop waits, which holds purchases back
                self.flush()

    def _waiting(self, keys: list[bytes]) -> dict[bytes, Entry]:
        return {key: entry for key in keys if (entry := self._unwritten.get(key))}

    def _get(self, keys: list[bytes], now: float) -> dict[bytes, Entry]:
        waiting = self._waiting(keys)
        return (self._ask(CacheStore.get, keys, now) or {}) | waiting

    def _ask(self, question: Callable[..., T], *arguments: object) -> T | None:
        with self._in_store, suppress(sqlite3.Error, StorageError):  # a miss; the next write reports it
            if store := self._store:
                return question(store, *arguments)
        return None

    def _decoded(self, key: bytes, entry: Entry, kind: type[T]) -> T | None:
        try:
            return msgspec.msgpack.decode(entry.body, type=kind)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            self._ask(CacheStore.discard, [key])
            return None

    async def _write(self) -> None:
        if self._dirty.is_set() and self._store:
            self._dirty = trio.Event()
            with trio.CancelScope(shield=True):
                self._written(*await self._on_thread(self._put, self._take()))

    def _take(self) -> _Batch:
        batch = _Batch(dict(self._unwritten), self._hits, self._misses)
        self._hits = self._misses = self._unwritten_bytes = 0
        return batch

    def _put(self, batch: _Batch) -> tuple[_Batch, Exception | None]:
        try:
            with self._in_store:
                if store := self._store:
                    store.put(*batch, self._now())
        except (sqlite3.Error, StorageError) as error:
            return batch, error
        return batch, None

    def _written(self, batch: _Batch, error: Exception | None) -> None:
        if error and self._store:
            reason, remedy = cause_of(error)
            self._notify(
                f"{self._store.path}: cannot write ({reason}). Going on without the cache. {remedy}."
            )
            self._store = None
        for key, entry in batch.entries.items():
            if self._unwritten.get(key) is entry:
                del self._unwritten[key]

    async def _on_thread(self, work: Callable[..., T], *arguments: object) -> T:
        return await trio.to_thread.run_sync(work, *arguments, limiter=self._thread)
