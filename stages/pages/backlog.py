"""The pages that a run has yet to read, kept on disk and handed out fairly across hosts."""

from collections import Counter
from collections.abc import Awaitable, Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from hashlib import blake2b
from pathlib import Path

import msgspec
import trio

from querymill.stages.pages.hosts import host_of
from querymill.stages.pages.settings import PageSettings
from querymill.stages.pages.turns import Turn, current_turn
from querymill.stages.records import PRIORITIES, PageRequest
from querymill.stages.sqlite import open_scratch, writing

_ASLEEP = 8  # this many times `concurrency` reads may be under way, when most only wait for their hosts

# A lane is one host's requests of one priority. The longest go first: at a fixed pace per host, they
# decide when the run ends.
_SCHEMA = """
CREATE TABLE seen (url BLOB PRIMARY KEY, priority INTEGER, id INTEGER) WITHOUT ROWID;
CREATE TABLE requests (id INTEGER PRIMARY KEY, request BLOB);
CREATE TABLE queue (host TEXT, priority INTEGER, id INTEGER, PRIMARY KEY (host, priority, id)) WITHOUT ROWID;
CREATE TABLE lanes (
    host TEXT, priority INTEGER, size INTEGER, since INTEGER, PRIMARY KEY (host, priority)
) WITHOUT ROWID;
CREATE INDEX next_lane ON lanes (priority, size DESC, since);
"""
_decode = msgspec.msgpack.Decoder(PageRequest).decode


def _digest(canonical_url: str) -> bytes:
    return blake2b(canonical_url.encode(), digest_size=16).digest()


class Backlog:
    """A scratch queue of page requests. Its file is replaced on opening and removed on closing."""

    def __init__(self, path: Path) -> None:
        self.added = 0  # distinct pages
        self.waiting = 0  # of those, the ones that have not been handed out
        self.input_closed = False
        self.stopped = False
        self._path = path
        self._wake = trio.Event()
        with writing(self._path):
            self._db = open_scratch(path, _SCHEMA, cache_mb=32)

    def add(self, requests: Iterable[PageRequest]) -> None:
        """Queue the pages that are new. One that still waits takes the highest priority it is given."""
        run = self._db.execute
        with writing(self._path):
            for request in requests:
                url, host = _digest(request.canonical_url), host_of(request.canonical_url)
                priority = PRIORITIES.index(request.priority)
                if known := run("SELECT priority, id FROM seen WHERE url = ?", (url,)).fetchone():
                    before, number = known
                    if priority >= before or not self._dequeue(host, before, number):
                        continue
                else:
                    number = self.added = self.added + 1
                run("REPLACE INTO seen VALUES (?, ?, ?)", (url, priority, number))
                run("REPLACE INTO requests VALUES (?, ?)", (number, msgspec.msgpack.encode(request)))
                run("INSERT INTO queue VALUES (?, ?, ?)", (host, priority, number))
                run(
                    "INSERT INTO lanes VALUES (?, ?, 1, ?) ON CONFLICT DO UPDATE SET size = size + 1",
                    (host, priority, number),
                )
                self.waiting += 1
        self.notify()

    def take(self, full: Container[str] = ()) -> PageRequest | None:
        """Hand out the next request whose host is not among the `full`."""
        if self.stopped or not self.waiting:
            return None
        run = self._db.execute
        with writing(self._path):
            lanes = run("SELECT host, priority FROM lanes ORDER BY priority, size DESC, since")
            lane = next((lane for lane in lanes if lane[0] not in full), None)
            lanes.close()
            if lane is None:
                return None
            (number,) = run("SELECT min(id) FROM queue WHERE host = ? AND priority = ?", lane).fetchone()
            self._dequeue(lane[0], lane[1], number)
            return _decode(run("SELECT request FROM requests WHERE id = ?", (number,)).fetchone()[0])

    def close_input(self) -> None:
        self.input_closed = True
        self.notify()

    def stop(self) -> None:
        """Hand out no more. What waits stays pending."""
        self.stopped = True
        self.notify()

    def close(self) -> None:
        self.stop()
        self._db.close()
        self._path.unlink(missing_ok=True)

    def notify(self) -> None:
        self._wake.set()

    async def changed(self) -> None:
        await self._wake.wait()
        self._wake = trio.Event()

    def _dequeue(self, host: str, priority: int, number: int) -> bool:
        run, lane = self._db.execute, (host, priority)
        if not run("DELETE FROM queue WHERE host = ? AND priority = ? AND id = ?", (*lane, number)).rowcount:
            return False
        if not run("DELETE FROM lanes WHERE host = ? AND priority = ? AND size = 1", lane).rowcount:
            run("UPDATE lanes SET size = size - 1 WHERE host = ? AND priority = ?", lane)
        self.waiting -= 1
        return True


class _Load:
    """The reads under way."""

    def __init__(self, backlog: Backlog, settings: PageSettings) -> None:
        self.backlog = backlog
        self.reads = 0
        self.asleep: set[_Read] = set()
        self.full: set[str] = set()
        self._by_host: Counter[str] = Counter()
        self._limit = settings.concurrency
        # Twice what a host may serve at once, so that it has work while earlier pages are extracted.
        self._share = 2 * settings.host_concurrency

    def has_room(self) -> bool:
        return self.reads - len(self.asleep) < self._limit and self.reads < _ASLEEP * self._limit

    def count(self, host: str, change: int) -> None:
        self._by_host[host] += change
        if self._by_host[host] >= self._share:
            self.full.add(host)
        else:
            self.full.discard(host)
        if not self._by_host[host]:
            del self._by_host[host]
        self.backlog.notify()


class _Read(Turn):
    def __init__(self, load: _Load, host: str) -> None:
        self.scope = trio.CancelScope()
        self.host: str | None = host
        self._load = load
        self._ended = False
        load.reads += 1
        load.count(host, 1)

    def leave_host(self) -> None:
        if self.host is not None:
            self._load.count(self.host, -1)
            self.host = None

    @contextmanager
    def waiting(self) -> Iterator[None]:
        if not self._ended:
            self._load.asleep.add(self)
            self._load.backlog.notify()
        try:
            yield
        finally:
            self._load.asleep.discard(self)

    async def run(self, read: Callable[[PageRequest], Awaitable[None]], request: PageRequest) -> None:
        current_turn.set(self)
        with self.scope:
            await read(request)
        self._ended = True
        self.leave_host()
        self._load.asleep.discard(self)
        self._load.reads -= 1
        self._load.backlog.waiting += self.scope.cancelled_caught
        self._load.backlog.notify()


async def drain(
    backlog: Backlog, read: Callable[[PageRequest], Awaitable[None]], settings: PageSettings
) -> None:
    """Call `read` for every request, until the input is closed and all is done or the backlog is stopped.

    Pacing is the reader's, so a page from the cache takes no turn. Here each host only has a share of
    the reads. After a stop, reads that still wait for their host are cancelled and count as waiting.
    """
    load = _Load(backlog, settings)
    async with trio.open_nursery() as nursery:
        while True:
            while load.has_room() and (request := backlog.take(load.full)):
                nursery.start_soon(_Read(load, host_of(request.canonical_url)).run, read, request)
            if backlog.stopped:
                for sleeper in load.asleep:
                    if sleeper.host is not None:  # so no service has been paid for it
                        sleeper.scope.cancel()
            if not load.reads and (backlog.stopped or (backlog.input_closed and not backlog.waiting)):
                return
            await backlog.changed()
