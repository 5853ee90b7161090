"""The cache stage. Look-ups and writes run on a thread, and writes are gathered for a moment first."""

import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import TypeVar

import msgspec
import trio

from querymill.stages.cache.settings import CacheSettings, Freshness
from querymill.stages.cache.store import CacheStore, Entry
from querymill.stages.records import Answer, Outcome, Page, Query

WRITE_EVERY_S = 0.25

T = TypeVar("T")
_encode = msgspec.msgpack.Encoder().encode
_decode_answer = msgspec.msgpack.Decoder(Answer).decode


def _digest(text: str, size: int) -> bytes:
    return blake2b(text.encode(), digest_size=size).digest()


class Cache:
    """`scopes` gives, for each provider of the chain in order, what its answers are kept under.

    `empty_scope` holds empty answers, which are final only for the chain that gave them.
    """

    def __init__(
        self,
        store: CacheStore,
        settings: CacheSettings,
        scopes: Mapping[str, Sequence[str]],
        empty_scope: str,
        notify: Callable[[str], None],
        now: Callable[[], float] = time.time,
    ) -> None:
        self._store: CacheStore | None = store
        self._freshness = Freshness(settings)
        self._page_ttl = settings.page_ttl
        self._notify = notify
        self._now = now
        self._empty = _digest(empty_scope, 8)
        self._write_to = {name: _digest(each[0], 8) for name, each in scopes.items()}
        self._read_from = [(name, _digest(scope, 8)) for name, each in scopes.items() for scope in each]
        self._read_from += [(name, self._empty) for name in list(scopes)[-1:]]
        self._unwritten: dict[bytes, Entry] = {}
        self._hits = self._misses = 0
        self._dirty = trio.Event()
        self._thread = trio.CapacityLimiter(1)

    def is_empty(self) -> bool:
        return not self._store or self._store.is_empty()

    def look_up(self, queries: Sequence[Query]) -> dict[str, Answer]:
        """Fresh answers, by search key. It blocks."""
        found: dict[str, Answer] = {}
        now = self._now()
        for name, scope in self._read_from:
            wanted = {scope + bytes.fromhex(query.key): query for query in queries if query.key not in found}
            for key, entry in self._get(list(wanted), now).items():
                query = wanted[key]
                if entry.stored_at + self._freshness.ttl(query.text) > now:  # the rules may have changed
                    answer = found[query.key] = _decode_answer(entry.body)
                    if scope != self._empty or answer.provider not in self._write_to:
                        answer.provider = name
        return found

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
                found = await self._on_thread(self.look_up, window)
                self._hits += len(found)
                self._misses += len(window) - len(found)
                self._dirty.set()
                hits = [(query, found[query.key]) for query in window if query.key in found]
                finish([Outcome(query, answer, "cache", answer.provider) for query, answer in hits])
                if misses := [query for query in window if query.key not in found]:
                    await outbox.send(misses)

    def put(self, outcomes: Sequence[Outcome]) -> None:
        """Keep whole answers that were just bought. Failures are never kept."""
        for outcome in outcomes:
            query, answer = outcome.query, outcome.result
            if isinstance(answer, Answer) and answer.whole and outcome.source == "provider":
                scope = self._write_to[answer.provider] if answer.hits else self._empty
                self._keep(scope + bytes.fromhex(query.key), self._freshness.ttl(query.text), answer)

    async def page(self, name: str) -> Page | None:
        now = self._now()
        for entry in (await self._on_thread(self._get, [_digest(name, 20)], now)).values():
            if entry.stored_at + self._page_ttl > now:
                return msgspec.msgpack.decode(entry.body, type=Page)
        return None

    def put_page(self, name: str, page: Page) -> None:
        if page.status == "ok":
            self._keep(_digest(name, 20), self._page_ttl, page)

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

    def _keep(self, key: bytes, ttl: float, value: Answer | Page) -> None:
        if ttl and self._store:
            now = self._now()
            self._unwritten[key] = Entry(now, now + ttl, _encode(value))
            self._dirty.set()

    def _get(self, keys: list[bytes], now: float) -> dict[bytes, Entry]:
        found = {key: entry for key in keys if (entry := self._unwritten.get(key))}
        with suppress(sqlite3.Error):  # a miss; the next write reports it
            return (self._store.get(keys, now) if self._store else {}) | found
        return found

    async def _write(self) -> None:
        if not self._dirty.is_set() or not self._store:
            return
        self._dirty = trio.Event()
        entries, hits, misses = dict(self._unwritten), self._hits, self._misses
        self._hits = self._misses = 0
        try:
            with trio.CancelScope(shield=True):
                await self._on_thread(self._store.put, entries, hits, misses, self._now())
        except sqlite3.Error as error:
            self._notify(f"{self._store.path}: the cache cannot be written ({error}). Going on without it.")
            self._store = None
        for key in entries:
            del self._unwritten[key]

    async def _on_thread(self, work: Callable[..., T], *arguments: object) -> T:
        return await trio.to_thread.run_sync(work, *arguments, limiter=self._thread)
