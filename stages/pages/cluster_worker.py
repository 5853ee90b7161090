"""What runs on a Dask worker: the same crawl as in a local run, for the hosts that it is given.

A `Link` gathers the messages between the coordinator and one worker into batches, and has no I/O. Either end
may ask the other to follow a request: a worker does when a robots.txt redirects to another host.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from itertools import count
from typing import Any

import msgspec
import trio
from msgspec import Struct

from querymill.stages.dedup import Caller
from querymill.stages.pages.crawl import Crawl, Follow, Verdict
from querymill.stages.pages.download import Downloader, Hop
from querymill.stages.pages.settings import PageSettings
from querymill.stages.records import Deferral


class _Request(Struct, tag=True, array_like=True):
    number: int
    hop: Hop | None  # None takes it back


class _Reply(Struct, tag=True, array_like=True):
    number: int
    step: Verdict | Hop


class Pause(Struct, tag=True, array_like=True):
    """From a worker, a Retry-After. To a worker, a host to take over, and what is left of its pause."""

    host: str
    seconds: float


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[_Request | _Reply | Pause]).decode


class Link:
    def __init__(self, nursery: trio.Nursery, follow: Follow, on_pause: Callable[[Pause], None]) -> None:
        self._nursery = nursery
        self._follow = follow
        self._on_pause = on_pause
        self._numbers = count()
        self._asked: dict[int, Caller[Verdict | Hop | None]] = {}
        self._following: dict[int, trio.CancelScope] = {}
        self._unsent: deque[bytes] = deque()
        self._bytes = 0
        self._urgent = False
        self._sent = trio.lowlevel.ParkingLot()
        self._taken = trio.lowlevel.ParkingLot()

    async def ask(self, hop: Hop) -> Verdict | Hop | None:
        """None if the link is closed first."""
        number = next(self._numbers)
        caller = self._asked[number] = Caller("normal")
        self.send(_Request(number, hop))
        try:
            return await caller.result()
        finally:
            if self._asked.pop(number, None):
                self.send(_Request(number, None))

    def send(self, message: _Request | _Reply | Pause) -> None:
        packed = _encode(message)
        self._bytes += len(packed)
        if isinstance(message, Pause):  # it would be lost with its worker
            self._urgent = True
            self._unsent.appendleft(packed)
        else:
            self._unsent.append(packed)
        self._sent.unpark_all()

    def take(self, size: int) -> bytes:
        """The next batch, which ends with the message that reaches `size` bytes."""
        batch, floor = [], self._bytes - size
        while self._unsent and self._bytes > floor:
            self._bytes -= len(self._unsent[0])
            batch.append(msgspec.Raw(self._unsent.popleft()))
        self._urgent = False
        self._taken.unpark_all()
        return _encode(batch)

    def receive(self, batch: bytes) -> None:
        for message in _decode(batch):
            if isinstance(message, Pause):
                self._on_pause(message)
            elif isinstance(message, _Reply):
                if caller := self._asked.pop(message.number, None):
                    caller.give(message.step)
            elif message.hop:
                scope = self._following[message.number] = trio.CancelScope()
                self._nursery.start_soon(self._answer, message.number, message.hop, scope)
            elif message.number in self._following:
                self._following[message.number].cancel()

    def close(self) -> None:
        while self._asked:
            self._asked.popitem()[1].give(None)

    async def busy(self) -> None:
        """Wait until there is something to send, or to hear."""
        while not (self._unsent or self._asked):
            await self._sent.park()

    async def batch_ready(self, size: int) -> None:
        """Wait for a batch that is worth sending: a full one, or one that answers half of what was asked."""
        while not self._urgent and self._bytes < size and len(self._unsent) < len(self._following):
            await self._sent.park()

    async def drained(self, size: int) -> None:
        while self._bytes >= size:
            await self._taken.park()

    async def _answer(self, number: int, hop: Hop, scope: trio.CancelScope) -> None:
        with scope:
            try:
                self.send(_Reply(number, await self._follow(hop)))
            except Exception as error:  # what a page can cause is a verdict, so this is no fault of the page
                why = f"reading on the Dask cluster failed: {error!r}"[:300]
                self.send(_Reply(number, Deferral("outage", why)))
        del self._following[number]


IDLE_TIMEOUT = 15.0  # a session that hears nothing for so long ends, since its hosts may be given to another
LINGER = 0.25  # how long a finished page waits for others
_BUSY_LINGERS = 4  # it waits so many times while extraction has work queued anyway

_sessions: dict[str, "Session"] = {}


class Session:
    """One run's crawl on this worker."""

    def __init__(self, settings: PageSettings, downloader: Downloader, nursery: trio.Nursery) -> None:
        self.token = trio.lowlevel.current_trio_token()
        self._scope = nursery.cancel_scope
        self._scope.relative_deadline = IDLE_TIMEOUT
        self._settings = settings
        self._downloader = downloader
        self._crawl = Crawl(settings, downloader, elsewhere=self._ask)
        self._link = Link(nursery, self._crawl.follow, self._inherit)
        self._crawl.hosts.on_pause = lambda host, seconds: self._link.send(Pause(host, seconds))
        self._exchanges = self._room = 0
        downloader.has_room = lambda: self._link.drained(self._room)

    async def exchange(self, number: int, batch: bytes, slots: int, room: int) -> bytes | None:
        """Take a batch and give one. `slots` and `room` are this worker's shares of pages and bytes."""
        if number != self._exchanges:  # Dask has started the task again, on a worker with the same address
            return None
        self._exchanges += 1
        self._scope.relative_deadline = IDLE_TIMEOUT
        self._crawl.slots.total_tokens, self._room = slots, room
        self._link.receive(batch)
        for _ in range(_BUSY_LINGERS):
            with trio.move_on_after(LINGER) as lingering:
                await self._link.batch_ready(room)
            if not (lingering.cancelled_caught and self._downloader.behind):
                break
        return self._link.take(room)

    async def _ask(self, hop: Hop) -> Verdict | Hop:
        return await self._link.ask(hop) or Deferral("outage", "the coordinator is gone")

    def _inherit(self, pause: Pause) -> None:
        self._crawl.hosts.inherit(pause.host, pause.seconds, self._settings.host_delay)


def serve(key: str, packed_settings: bytes) -> None:
    """The Dask task. It lasts until the coordinator lets it go, disconnects or falls silent."""
    from distributed import get_worker, secede

    worker, settings = get_worker(), msgspec.msgpack.decode(packed_settings, type=PageSettings)
    task = worker.state.tasks[key]

    async def live() -> None:
        downloader = Downloader(settings, settings.workers or worker.state.nthreads)
        try:
            async with trio.open_nursery() as nursery:
                _sessions[key] = Session(settings, downloader, nursery)
                # Dask cannot interrupt a task.
                while task.state != "cancelled" and worker.status.name not in ("closing", "closed"):
                    await trio.sleep(0.1)
                nursery.cancel_scope.cancel()
        finally:
            _sessions.pop(key, None)
            await downloader.aclose()

    logging.getLogger("distributed.worker").addFilter(_worth_logging)
    secede()  # type: ignore[no-untyped-call]  # extraction has its own processes, so Dask's thread is free
    trio.run(live)


def is_open(key: str) -> bool:
    return key in _sessions


async def exchange(key: str, *arguments: Any) -> bytes | None:
    """`Session.exchange`, from the worker's asyncio loop. None if the session has ended."""

    def cross() -> bytes | None:
        with suppress(trio.Cancelled, trio.RunFinishedError):
            if session := _sessions.get(key):
                return trio.from_thread.run(session.exchange, *arguments, trio_token=session.token)
        return None

    return await asyncio.to_thread(cross)


def our_version() -> str:
    return version("querymill")


def _worth_logging(record: logging.LogRecord) -> bool:
    """Dask would log every exchange."""
    return record.args != (exchange.__name__,)
