"""Starting the backlog's reads, fairly across hosts.

Pacing is the crawl's, so a page from the cache is not held to it. Here each host only has a share of
the reads under way.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import trio

from querymill.stages.pages.backlog import Backlog
from querymill.stages.pages.crawl import host_of
from querymill.stages.pages.settings import PageSettings
from querymill.stages.records import PageRequest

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
