"""What runs on a Dask worker: the same downloader as in a local run, on a trio thread of its own."""

import threading
from concurrent.futures import Future
from importlib.metadata import version

import msgspec
import trio

from querymill.stages.pages.download import Downloader, Hop
from querymill.stages.pages.hosts import Hosts, host_of
from querymill.stages.pages.settings import PageSettings

_IDLE_FOR = 30.0  # then a station ends its processes, so a coordinator that vanished leaves nothing behind

_lock = threading.Lock()
_stations: dict[tuple[str, bytes], "_Station"] = {}


class _Station:
    def __init__(self, key: tuple[str, bytes], threads: int) -> None:
        settings = msgspec.msgpack.decode(key[1], type=PageSettings)
        self.users = 0
        self.token: Future[trio.lowlevel.TrioToken] = Future()
        self._key = key
        self._used = True
        self._hosts = Hosts(settings.host_concurrency, settings.max_host_delay)
        self._downloader = Downloader(settings, settings.workers or threads)
        threading.Thread(target=trio.run, args=(self._live,), name="querymill", daemon=True).start()

    async def get(self, hop: Hop) -> bytes:
        self._used = True
        # The coordinator has paced the hops already, but they can bunch up on their way here.
        async with self._hosts.visit(host_of(hop.url), hop.gap) as visit:
            reply = await self._downloader.get(hop, visit.sent, visit.landed)
        return msgspec.msgpack.encode(reply)

    async def _live(self) -> None:
        self.token.set_result(trio.lowlevel.current_trio_token())
        while True:
            await trio.sleep(_IDLE_FOR)
            with _lock:
                if not (self._used or self.users):
                    del _stations[self._key]
                    break
            self._used = False
        await self._downloader.aclose()


def carry_out(settings: bytes, hop: bytes) -> bytes:
    """The Dask task: one hop in, its reply out, both as MessagePack."""
    from distributed import get_worker, secede

    worker = get_worker()
    key = (worker.address, settings)
    with _lock:
        station = _stations[key] = _stations.get(key) or _Station(key, worker.state.nthreads)
        station.users += 1
    try:
        secede()  # type: ignore[no-untyped-call]  # this thread only waits, so it takes none of Dask's slots
        request = msgspec.msgpack.decode(hop, type=Hop)
        return trio.from_thread.run(station.get, request, trio_token=station.token.result())
    finally:
        with _lock:
            station.users -= 1


def installed_version() -> str:
    return version("querymill")
