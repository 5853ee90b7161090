"""A Dask scheduler and workers as real processes, with every address on 127.0.0.1."""

import importlib.util
import subprocess
import sys
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

from support.servers import missing

# Dask listens for HTTP even with no dashboard, so that address is bound too.
_NODE = """
import asyncio, sys
from distributed import Scheduler, Worker
async def main(folder, *scheduler):
    local = dict(host="127.0.0.1", port=0, dashboard=False, dashboard_address="127.0.0.1:0")
    worker = dict(nthreads=1, local_directory=folder, memory_limit=0)
    async with Worker(*scheduler, **local, **worker) if scheduler else Scheduler(**local) as node:
        print(node.address, flush=True)
        await node.finished()
asyncio.run(main(*sys.argv[1:]))
"""


class DaskCluster(NamedTuple):
    address: str
    scheduler: subprocess.Popen
    workers: list[subprocess.Popen]
    add_worker: Callable[[], subprocess.Popen]

    def worker_at(self, address):
        """The worker that owns this end of a connection."""
        [worker] = [w for w in self.workers if address in (c.laddr for c in _connections(w))]
        return worker


def _connections(process):
    import psutil  # comes with Dask

    return psutil.Process(process.pid).net_connections()


@contextmanager
def dask_cluster(folder, workers, python=sys.executable):
    if importlib.util.find_spec("distributed") is None:
        missing("the cluster extra")
    started = []

    def start(*arguments):
        command = [python, "-c", _NODE, str(folder), *arguments]
        started.append(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        )
        return started[-1]

    try:
        address = start().stdout.readline().strip()
        assert address.startswith("tcp://127.0.0.1:")
        for worker in [start(address) for _ in range(workers)]:
            assert worker.stdout.readline().startswith("tcp://127.0.0.1:")
        assert {c.laddr.ip for process in started for c in _connections(process)} == {"127.0.0.1"}
        yield DaskCluster(address, started[0], started[1:], lambda: start(address))
    finally:
        for process in started:
            process.kill()
            process.communicate()
