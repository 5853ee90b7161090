"""One end of the talk between the coordinator and a worker. It gathers messages, and has no I/O.

Either end may ask the other to follow a hop: a worker does when a robots.txt redirects to another host.
"""

from collections import deque
from collections.abc import Callable
from itertools import count

import msgspec
import trio
from msgspec import Struct

from querymill.stages.flights import Caller
from querymill.stages.pages.crawl import Follow, Verdict
from querymill.stages.pages.download import Hop
from querymill.stages.records import Deferral


class _Ask(Struct, tag=True, array_like=True):
    number: int
    hop: Hop | None  # None takes it back


class _Told(Struct, tag=True, array_like=True):
    number: int
    step: Verdict | Hop


class Pause(Struct, tag=True, array_like=True):
    """From a worker, a Retry-After. To a worker, a host to take over, and what is left of its pause."""

    host: str
    seconds: float


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[_Ask | _Told | Pause]).decode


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
        self.send(_Ask(number, hop))
        try:
            return await caller.result()
        finally:
            if self._asked.pop(number, None):
                self.send(_Ask(number, None))

    def send(self, message: _Ask | _Told | Pause) -> None:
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

    def hear(self, batch: bytes) -> None:
        for message in _decode(batch):
            if isinstance(message, Pause):
                self._on_pause(message)
            elif isinstance(message, _Told):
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

    async def ripe(self, size: int) -> None:
        """Wait for a batch that is worth sending: a full one, or one that answers half of what was asked."""
        while not self._urgent and self._bytes < size and len(self._unsent) < len(self._following):
            await self._sent.park()

    async def drained(self, size: int) -> None:
        while self._bytes >= size:
            await self._taken.park()

    async def _answer(self, number: int, hop: Hop, scope: trio.CancelScope) -> None:
        with scope:
            try:
                self.send(_Told(number, await self._follow(hop)))
            except Exception as error:  # what a page can cause is a verdict, so this is no fault of the page
                why = f"reading on the Dask cluster failed: {error!r}"[:300]
                self.send(_Told(number, Deferral("outage", why)))
        del self._following[number]
