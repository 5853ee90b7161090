"""The pages that a run has yet to read, kept on disk, and the schedule that starts them fairly across hosts.

Pacing is the crawl's, so a page from the cache is not held to it. Here each host only has a share of the
reads under way.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from hashlib import blake2b

import msgspec
import trio

from querymill.stages.pages.crawl import host_of
from querymill.stages.pages.settings import PageSettings
from querymill.stages.records import PRIORITIES, Page, PageRequest, UrlQuery
from querymill.stages.sqlite import Scratch, writing

REMEMBERED = ("status", "service", "title", "published_at", "error")  # enough to answer a row that is a URL

# A page waits until its `request` is taken. A line counts one host's waiting pages of one priority.
# The longest go first: at a fixed pace per host, they decide when the run ends.
_SCHEMA = """
CREATE TABLE pages (id INTEGER PRIMARY KEY, url BLOB UNIQUE, host TEXT, priority INTEGER, request BLOB);
CREATE INDEX waiting ON pages (host, priority) WHERE request NOT NULL;
CREATE TABLE read (url TEXT PRIMARY KEY, page BLOB) WITHOUT ROWID;
CREATE TABLE rows (url TEXT, query BLOB);
CREATE INDEX rows_by_url ON rows (url);
CREATE TABLE lines (
    host TEXT, priority INTEGER, size INTEGER, since INTEGER, PRIMARY KEY (host, priority)
) WITHOUT ROWID;
CREATE INDEX next_line ON lines (priority, size DESC, since) WHERE size > 0;
CREATE TRIGGER added AFTER INSERT ON pages BEGIN
    INSERT INTO lines VALUES (new.host, new.priority, 1, new.id) ON CONFLICT DO UPDATE SET size = size + 1;
END;
CREATE TRIGGER promoted AFTER UPDATE OF priority ON pages BEGIN
    INSERT INTO lines VALUES (new.host, new.priority, 1, new.id) ON CONFLICT DO UPDATE SET size = size + 1;
END;
CREATE TRIGGER taken_or_promoted AFTER UPDATE ON pages BEGIN
    UPDATE lines SET size = size - 1 WHERE host = old.host AND priority = old.priority;
END;
"""
_ADD = """
INSERT INTO pages (url, host, priority, request) VALUES (?, ?, ?, ?)
ON CONFLICT DO UPDATE SET priority = excluded.priority, request = excluded.request
WHERE request NOT NULL AND excluded.priority < priority
"""
_FIRST = (
    "SELECT id, request FROM pages WHERE host = ? AND priority = ? AND request NOT NULL ORDER BY id LIMIT 1"
)
_encode = msgspec.msgpack.Encoder().encode


class Backlog:
    """A queue of page requests, and a memory of the pages that are read, in a run's scratch file.

    `caught_up` holds the next page back while those that were read are still being stored.
    """

    def __init__(
        self,
        scratch: Scratch,
        caught_up: Callable[[], Awaitable[None]] = trio.lowlevel.checkpoint_if_cancelled,
    ) -> None:
        self.added = 0  # distinct pages
        self.caught_up = caught_up
        self._taken = 0
        self._path = scratch.path
        self._db = scratch.add(_SCHEMA)

    @property
    def waiting(self) -> int:
        return self.added - self._taken

    def add(self, requests: Iterable[PageRequest]) -> None:
        """Queue the pages that are new. One that still waits takes the highest priority it is given."""
        with writing(self._path):
            self._db.executemany(_ADD, map(_columns, requests))
            (self.added,) = self._db.execute("SELECT ifnull(max(id), 0) FROM pages").fetchone()

    def take(self, has_room: Callable[[str], bool] = lambda host: True) -> PageRequest | None:
        """Hand out the next request of a host that has room."""
        run = self._db.execute
        with writing(self._path):
            lines = run("SELECT host, priority FROM lines WHERE size > 0 ORDER BY priority, size DESC, since")
            line = next((line for line in lines if has_room(line[0])), None)
            lines.close()
            if line is None:
                return None
            number, request = run(_FIRST, line).fetchone()
            run("UPDATE pages SET request = NULL WHERE id = ?", (number,))
        self._taken += 1
        return msgspec.msgpack.decode(request, type=PageRequest)

    def park(self, row: UrlQuery) -> None:
        """Keep a row until its page is read, so that a slow host holds up no other row."""
        self._db.execute("INSERT INTO rows VALUES (?, ?)", (row.url, _encode(row)))

    def parked(self, url: str) -> list[UrlQuery]:
        found = self._db.execute("SELECT query FROM rows WHERE url = ? ORDER BY rowid", (url,))
        return [msgspec.msgpack.decode(body, type=UrlQuery) for (body,) in found]

    def remember(self, page: Page) -> None:
        brief = _encode(Page("", "", **{name: getattr(page, name) for name in REMEMBERED}))
        with writing(self._path):
            self._db.execute("REPLACE INTO read VALUES (?, ?)", (page.canonical_url, brief))

    def forget(self, canonical_urls: Iterable[str]) -> None:
        self._db.executemany("DELETE FROM read WHERE url = ?", ((url,) for url in canonical_urls))

    def known(self, canonical_url: str) -> Page | None:
        """A page that is read already, with only the fields that are `REMEMBERED`."""
        found = self._db.execute("SELECT page FROM read WHERE url = ?", (canonical_url,)).fetchone()
        return msgspec.msgpack.decode(found[0], type=Page) if found else None


def _columns(request: PageRequest) -> tuple[bytes, str, int, bytes]:
    url = request.canonical_url
    digest = blake2b(url.encode(), digest_size=16).digest()
    return digest, host_of(url), PRIORITIES.index(request.priority), _encode(request)


_ASLEEP = 8  # this many times `concurrency` reads may be under way, when most only wait for their hosts


class Turn:
    """One read's claim on its host's share and on the overall concurrency."""

    def __init__(self, schedule: "Schedule", host: str) -> None:
        self.scope = trio.CancelScope()
        self.host: str | None = host
        self._schedule = schedule
        schedule.by_host[host] += 1

    def leave_host(self) -> None:
        """The read does not depend on its host's pace from here on."""
        host, self.host, by_host = self.host, None, self._schedule.by_host
        if host is not None:
            by_host[host] -= 1
            if not by_host[host]:
                del by_host[host]
            self._schedule.wake()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """The read does nothing but wait, so another may start."""
        self._schedule.asleep.add(self)
        self._schedule.wake()
        try:
            yield
        finally:
            self._schedule.asleep.discard(self)


class Schedule:
    def __init__(self, settings: PageSettings) -> None:
        self.asleep: set[Turn] = set()
        self.by_host: Counter[str] = Counter()
        self._limit = settings.concurrency
        # Twice what a host may serve at once, so that it has work while earlier pages are extracted.
        self._share = 2 * settings.host_concurrency
        self._reads = 0
        self._closed = self._stopped = False
        self._changed = trio.lowlevel.ParkingLot()

    async def drain(self, backlog: Backlog, read: Callable[[PageRequest, Turn], Awaitable[None]]) -> None:
        """Call `read` for every request, until `close` has been called and all is done, or until `stop`."""

        async def take_turn(request: PageRequest, turn: Turn) -> None:
            with turn.scope:
                await read(request, turn)
            turn.leave_host()
            self._reads -= 1
            self.wake()

        async with trio.open_nursery() as nursery:
            while self._reads or not (self._stopped or (self._closed and not backlog.waiting)):
                if backlog.waiting and self._has_room() and (request := backlog.take(self._host_has_room)):
                    self._reads += 1
                    nursery.start_soon(take_turn, request, Turn(self, host_of(request.canonical_url)))
                    await backlog.caught_up()
                    continue
                for sleeper in self.asleep if self._stopped else ():
                    if sleeper.host is not None:  # so no service has been paid for it
                        sleeper.scope.cancel()
                await self._changed.park()

    def wake(self) -> None:
        self._changed.unpark_all()

    def close(self) -> None:
        """Nothing more will be added to the backlog."""
        self._closed = True
        self.wake()

    def stop(self) -> None:
        """Start no more reads, and cancel those that still wait for their host."""
        self._stopped = True
        self.wake()

    def _has_room(self) -> bool:
        awake = self._reads - len(self.asleep)
        return not self._stopped and awake < self._limit and self._reads < _ASLEEP * self._limit

    def _host_has_room(self, host: str) -> bool:
        return self.by_host.get(host, 0) < self._share
