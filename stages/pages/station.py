"""What runs on a Dask worker: the same crawl as in a local run, for the hosts that it is given."""

import asyncio
import logging
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import msgspec
import trio

from querymill.stages.pages.crawl import Crawl, Verdict
from querymill.stages.pages.download import Downloader, Hop
from querymill.stages.pages.link import Link, Pause
from querymill.stages.pages.settings import PageSettings
from querymill.stages.records import Deferral

SILENCE = 15.0  # a station that hears nothing for so long ends, since its hosts may be given to another
LINGER = 0.25  # how long a finished page waits for others
_BUSY_LINGERS = 4  # it waits so many times while extraction has work queued anyway

_stations: dict[str, "Station"] = {}


class Station:
    def __init__(self, settings: PageSettings, downloader: Downloader, nursery: trio.Nursery) -> None:
        self.token = trio.lowlevel.current_trio_token()
        self._scope = nursery.cancel_scope
        self._scope.relative_deadline = SILENCE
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
        self._scope.relative_deadline = SILENCE
        self._crawl.slots.total_tokens, self._room = slots, room
        self._link.hear(batch)
        for _ in range(_BUSY_LINGERS):
            with trio.move_on_after(LINGER) as lingering:
                await self._link.ripe(room)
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
                _stations[key] = Station(settings, downloader, nursery)
                # Dask cannot interrupt a task.
                while task.state != "cancelled" and worker.status.name not in ("closing", "closed"):
                    await trio.sleep(0.1)
                nursery.cancel_scope.cancel()
        finally:
            _stations.pop(key, None)
            await downloader.aclose()

    logging.getLogger("distributed.worker").addFilter(_worth_logging)
    secede()  # type: ignore[no-untyped-call]  # extraction has its own processes, so Dask's thread is free
    trio.run(live)


def is_open(key: str) -> bool:
    return key in _stations


async def exchange(key: str, *arguments: Any) -> bytes | None:
    """`Station.exchange`, from the worker's asyncio loop. None if the station has ended."""

    def cross() -> bytes | None:
        with suppress(trio.Cancelled, trio.RunFinishedError):
            if station := _stations.get(key):
                return trio.from_thread.run(station.exchange, *arguments, trio_token=station.token)
        return None

    return await asyncio.to_thread(cross)


def our_version() -> str:
    return version("querymill")


def _worth_logging(record: logging.LogRecord) -> bool:
    """Dask would log every exchange."""
    return record.args != (exchange.__name__,)
