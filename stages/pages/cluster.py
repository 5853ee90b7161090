"""Reading pages on a Dask cluster, each host on one worker at a time.

Every worker runs one long task, its session. Pages go to it and come back in batches, by `Client.run`,
which costs the scheduler a quarter of what a task does and needs no route from here to the workers.
"""

import math
import uuid
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from hashlib import blake2b
from itertools import count
from typing import Any

import msgspec
import trio

from querymill.stages.errors import ConfigError, missing_extra
from querymill.stages.pages import cluster_worker
from querymill.stages.pages.cluster_worker import Link, Pause
from querymill.stages.pages.crawl import Verdict, host_of
from querymill.stages.pages.download import Hop
from querymill.stages.pages.settings import PageSettings
from querymill.stages.records import Deferral

CONNECT_TIMEOUT = 10.0
GRACE = 30.0  # how long the cluster may be silent or without workers before it counts as lost
BATCH_BYTES = 16 * 2**20  # on their way here, from all workers together
_POLL = 1.0
_QUICK_POLL = 0.05
_GATHER = 0.01  # for the reads that take the place of those just answered
_WORKERS_TRIED = 4  # a page that outlives so many may be what kills them


def owner(host: str, workers: Iterable[str]) -> str:
    """Rendezvous hashing: when a worker comes or goes, only its own hosts move."""
    return max(workers, key=lambda worker: blake2b(f"{worker} {host}".encode()).digest())


@dataclass(slots=True)
class _Lease:
    """Where a host is read, and what must outlive that worker."""

    link: Link
    reads: int = 0
    paused_until: float = -math.inf
    kept_until: float = -math.inf
    free: trio.lowlevel.ParkingLot = field(default_factory=trio.lowlevel.ParkingLot)


class Cluster:
    def __init__(self, client: Any, settings: PageSettings) -> None:
        self._client = client
        self._settings = settings
        self._threads = trio.CapacityLimiter(math.inf)
        self._workers: dict[str, trio.CancelScope] = {}
        self._links: dict[str, Link] = {}  # to the workers whose session has answered
        self._leases: dict[str, _Lease] = {}
        self._lost: Deferral | None = None

    async def follow(self, hop: Hop) -> Verdict | Hop:
        """Have the host's worker carry the attempt on, or another if that one is lost."""
        longest_gap = max(self._settings.host_delay, self._settings.max_host_delay)
        for _ in range(_WORKERS_TRIED):
            if isinstance(lease := await self._lease(hop), Deferral):
                return lease
            lease.reads += 1
            try:
                if step := await lease.link.ask(hop):
                    return step
            finally:
                lease.reads -= 1
                lease.kept_until = trio.current_time() + longest_gap
                if not lease.reads:
                    lease.free.unpark_all()
        return self._lost or self._outage("keeps losing workers")

    async def wait_for_workers(self) -> None:
        """Wait a little for all the workers, or the first would be given every host."""
        with trio.move_on_after(CONNECT_TIMEOUT / 2):
            while len(self._links) < max(len(self._workers), 1):
                await trio.sleep(_QUICK_POLL)

    async def watch(self) -> None:
        """Keep a link to every worker, until cancelled."""
        seen = trio.current_time()
        async with trio.open_nursery() as nursery:
            while True:
                try:
                    listed, trouble = await self._call(self._client.nthreads), "has no workers left"
                except Exception:
                    listed, trouble = None, "does not answer"
                now = trio.current_time()
                if listed and self._links:
                    self._lost, seen = None, now
                elif now - seen > GRACE or self._client.status != "running":
                    self._lost = self._outage("has no worker that can read pages" if listed else trouble)
                for worker, scope in self._workers.items():
                    if self._lost if listed is None else worker not in listed:
                        scope.cancel()
                for worker in set(listed or ()).difference(self._workers):
                    self._workers[worker] = trio.CancelScope()
                    nursery.start_soon(self._keep_link, worker)
                self._leases = {
                    host: lease
                    for host, lease in self._leases.items()
                    if lease.reads or max(lease.paused_until, lease.kept_until) > now
                }
                await trio.sleep(_POLL)

    async def _lease(self, hop: Hop) -> _Lease | Deferral:
        """A host moves only when its last worker has nothing left to send it."""
        host = host_of(hop.url)
        while not self._lost:
            if not self._links:
                await trio.sleep(_QUICK_POLL)
                continue
            link = self._links[owner(host, self._links)]
            if (lease := self._leases.get(host)) is None:
                lease = self._leases[host] = _Lease(link)
            elif lease.link is not link and not lease.reads:
                lease.link = link
                link.send(Pause(host, max(lease.paused_until - trio.current_time(), 0)))
            # The reads that hold the lease may be waiting for this very robots.txt.
            if lease.link is link or (hop.robots and lease.link in self._links.values()):
                return lease
            await lease.free.park()
        return self._lost

    def _paused(self, pause: Pause) -> None:
        if lease := self._leases.get(pause.host):
            lease.paused_until = max(lease.paused_until, trio.current_time() + pause.seconds)

    async def _keep_link(self, worker: str) -> None:
        with self._workers[worker]:
            async with trio.open_nursery() as nursery:
                link = Link(nursery, self.follow, self._paused)
                try:
                    await self._exchange_batches(worker, link)
                except Exception:  # Dask raises many kinds
                    # While the worker is listed, its session may go on sending until it gives up on us.
                    await trio.sleep(cluster_worker.IDLE_TIMEOUT)
                finally:
                    self._links.pop(worker, None)
                    link.close()
        del self._workers[worker]

    async def _exchange_batches(self, worker: str, link: Link) -> None:
        async def run(function: Callable[..., Any], *arguments: object) -> Any:
            replies = await self._call(partial(self._client.run, function, *arguments, workers=[worker]))
            return replies[worker]

        if await run(cluster_worker.our_version) != cluster_worker.our_version():
            await trio.sleep_forever()  # until it leaves
        key, settings = f"querymill-pages-{uuid.uuid4().hex}", msgspec.msgpack.encode(self._settings)
        task = self._client.submit(cluster_worker.serve, key, settings, key=key, workers=[worker])
        try:
            with trio.fail_after(GRACE):
                while not await run(cluster_worker.is_open, key):
                    await trio.sleep(_POLL / 5)
            self._links[worker] = link
            for number in count():
                with trio.move_on_after(cluster_worker.IDLE_TIMEOUT / 5):
                    await link.busy()
                await trio.sleep(_GATHER)
                shares = [max(n // len(self._links), 1) for n in (self._settings.concurrency, BATCH_BYTES)]
                if not (
                    batch := await run(cluster_worker.exchange, key, number, link.take(BATCH_BYTES), *shares)
                ):
                    return
                link.receive(batch)
        finally:
            task.release()

    async def _call(self, blocking: Callable[[], Any]) -> Any:
        with trio.fail_after(GRACE):
            return await trio.to_thread.run_sync(blocking, abandon_on_cancel=True, limiter=self._threads)

    def _outage(self, what: str) -> Deferral:
        return Deferral("outage", f"the Dask cluster at {self._settings.cluster} {what}")


@asynccontextmanager
async def open_cluster(settings: PageSettings) -> AsyncIterator[Cluster]:
    client = await trio.to_thread.run_sync(_connect, settings)
    try:
        async with trio.open_nursery() as nursery:
            cluster = Cluster(client, settings)
            nursery.start_soon(cluster.watch)
            await cluster.wait_for_workers()
            yield cluster
            nursery.cancel_scope.cancel()
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(_close, client)


def _connect(settings: PageSettings) -> Any:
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
        return client
    except BaseException:
        _close(client)
        raise


def _check_workers(client: Any, where: str) -> None:
    ours = cluster_worker.our_version()
    try:
        client.wait_for_workers(1, timeout=CONNECT_TIMEOUT)
    except Exception:
        raise ConfigError(f"{where}: the scheduler has no workers. Start some with `dask worker`.") from None
    advice = f"Install querymill[cluster] {ours} on the scheduler and on every worker."
    try:
        versions = client.run(cluster_worker.our_version)
    except Exception as error:
        raise ConfigError(f"{where}: the workers cannot run querymill ({error}). {advice}") from None
    for worker, theirs in versions.items():
        if theirs != ours:
            raise ConfigError(f"{where}: the worker {worker} has querymill {theirs}. {advice}")


def _close(client: Any) -> None:
    with suppress(OSError):  # a scheduler that is gone cannot be told
        client.close(timeout=CONNECT_TIMEOUT)
