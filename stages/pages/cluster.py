"""Sending hops to a Dask cluster, each host to one worker.

A lost worker's hops are sent again from here, since Dask would not give them to a worker that joins
later. robots.txt, pacing and redirects stay with the coordinator, so they outlive any worker.
"""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from hashlib import blake2b
from typing import Any

import msgspec
import trio

from querymill.stages.errors import ConfigError, missing_extra
from querymill.stages.pages import station
from querymill.stages.pages.content import Document, Redirect
from querymill.stages.pages.download import Hop, HopResult
from querymill.stages.pages.hosts import host_of
from querymill.stages.pages.settings import PageSettings
from querymill.stages.records import Deferral, Failure

CONNECT_TIMEOUT = 10.0
GRACE = 30.0  # how long the cluster may be silent or without workers before it counts as lost
_POLL = 0.5
_WORKERS_TRIED = 4  # a hop that outlives so many may be what kills them

_decode = msgspec.msgpack.Decoder(Document | Failure | Redirect | Deferral).decode


def owner(host: str, workers: list[str]) -> str:
    """Rendezvous hashing: when a worker comes or goes, only its own hosts move."""
    return max(workers, key=lambda worker: blake2b(f"{worker} {host}".encode()).digest())


class Cluster:
    """Carries out hops on Dask's workers. Its private coroutines run on the Dask client's asyncio loop."""

    def __init__(self, client: Any, settings: PageSettings) -> None:
        self._client = client
        self._loop: asyncio.AbstractEventLoop = client.loop.asyncio_loop
        self._address = settings.cluster
        self._settings = msgspec.msgpack.encode(settings)
        self._workers: list[str] = list(client.nthreads())
        self._lost: Deferral | None = None
        self._running: dict[asyncio.Future[bytes], str] = {}  # with the worker of each
        self._watcher = asyncio.run_coroutine_threadsafe(self._watch(), self._loop)

    async def get(self, hop: Hop, sent: Callable[[], None], landed: Callable[[], None]) -> HopResult:
        if self._lost:
            return self._lost
        done, token = trio.Event(), trio.lowlevel.current_trio_token()

        def wake(_: object) -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(done.set)

        sent()
        future = asyncio.run_coroutine_threadsafe(self._run(hop), self._loop)
        future.add_done_callback(wake)
        try:
            await done.wait()
        except BaseException:
            future.cancel()
            raise
        return (self._lost or self._outage("was closed")) if future.cancelled() else future.result()

    def close(self) -> None:
        self._lost = self._outage("was closed")
        self._watcher.cancel()
        _close(self._client)

    def _outage(self, what: str) -> Deferral:
        return Deferral("outage", f"the Dask cluster at {self._address} {what}")

    async def _run(self, hop: Hop) -> HopResult:
        try:
            for _ in range(_WORKERS_TRIED):
                if not self._lost and (packed := await self._submit(hop)):
                    result: HopResult = _decode(packed)
                    return result
        except Exception as error:
            # What a page can cause comes back as a reply, so this is the cluster's failure.
            return self._lost or self._outage(f"failed: {type(error).__name__}: {error}"[:300])
        return self._lost or self._outage("keeps losing workers")

    async def _submit(self, hop: Hop) -> bytes | None:
        """Run the hop on its host's worker. None if that worker is lost first."""
        worker, packed = owner(host_of(hop.url), self._workers), msgspec.msgpack.encode(hop)
        key = f"page-{uuid.uuid4().hex}"
        task = self._client.submit(station.carry_out, self._settings, packed, key=key, workers=[worker])
        result: asyncio.Future[bytes] = asyncio.ensure_future(task)
        self._running[result] = worker
        try:
            await asyncio.wait([result])
            return None if result.cancelled() else result.result()
        finally:
            del self._running[result]
            result.cancel()
            task.release()

    async def _watch(self) -> None:
        seen = time.monotonic()
        while True:
            await asyncio.sleep(_POLL)
            try:
                workers = list(await asyncio.wait_for(self._client.nthreads(), CONNECT_TIMEOUT))
                trouble = "has no workers left"
            except Exception:
                workers, trouble = [], "does not answer"
            if workers:
                self._workers, self._lost, seen = workers, None, time.monotonic()
            elif time.monotonic() - seen > GRACE or self._client.status != "running":
                self._lost = self._outage(trouble)
            for result, worker in self._running.items():
                if self._lost or worker not in self._workers:
                    result.cancel()


@asynccontextmanager
async def open_cluster(settings: PageSettings) -> AsyncIterator[Cluster]:
    cluster = await trio.to_thread.run_sync(_connect, settings)
    try:
        yield cluster
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(cluster.close)


def _connect(settings: PageSettings) -> Cluster:
    where = f"--cluster {settings.cluster}"
    try:
        import distributed
    except ImportError:
        raise missing_extra(where, "cluster") from None
    dask: Any = distributed
    try:
        client = dask.Client(settings.cluster, timeout=CONNECT_TIMEOUT, set_as_default=False)
    except Exception as error:
        raise ConfigError(
            f"{where}: no Dask scheduler answers there ({error}). Start one with `dask scheduler`, "
            "or leave the option out to read pages on this machine."
        ) from None
    try:
        _check_workers(client, where)
        return Cluster(client, settings)
    except BaseException:
        _close(client)
        raise


def _check_workers(client: Any, where: str) -> None:
    ours = station.installed_version()
    try:
        client.wait_for_workers(1, timeout=CONNECT_TIMEOUT)
    except Exception:
        raise ConfigError(f"{where}: the scheduler has no workers. Start some with `dask worker`.") from None
    advice = f"Install querymill[cluster] {ours} on the scheduler and on every worker."
    try:
        versions = client.run(station.installed_version)
    except Exception as error:
        raise ConfigError(f"{where}: the workers cannot run querymill ({error}). {advice}") from None
    for worker, theirs in versions.items():
        if theirs != ours:
            raise ConfigError(f"{where}: the worker {worker} has querymill {theirs}. {advice}")


def _close(client: Any) -> None:
    with suppress(OSError):  # a scheduler that is gone cannot be told
        client.close(timeout=CONNECT_TIMEOUT)
