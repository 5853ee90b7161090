"""Reading pages on a real Dask cluster."""

import socket
import sys
import threading
from collections import Counter

import pytest
import trio
from support.dask_cluster import dask_cluster
from support.site import article, reply, request, site

from querymill.stages.errors import ConfigError
from querymill.stages.pages import cluster
from querymill.stages.pages.reader import open_reader
from querymill.stages.pages.settings import PageSettings


def opened(address):
    return open_reader(PageSettings(allow_private=True, host_delay=0.01, cluster=address), {})


def test_only_a_lost_workers_hosts_move():
    hosts, workers = [f"host{n}.test" for n in range(600)], ["a", "b", "c"]
    before = {host: cluster.owner(host, workers) for host in hosts}
    assert min(Counter(before.values()).values()) > 120
    assert all(cluster.owner(host, workers[:2]) == was for host, was in before.items() if was != "c")


async def test_a_missing_extra_is_a_config_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ConfigError, match=r"pip install .*\[cluster\]"):
        async with opened("tcp://127.0.0.1:1"):
            pass


async def test_an_unreachable_scheduler_is_a_config_error(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(ConfigError, match="no Dask scheduler answers"):
            async with opened(f"tcp://127.0.0.1:{deaf.getsockname()[1]}"):
                pass


async def test_a_lost_cluster_leaves_pages_pending(tmp_path, monkeypatch):
    asked = threading.Event()

    def stall(handler):
        asked.set()
        handler.server.closing.wait()

    async def lose(process):
        await trio.to_thread.run_sync(asked.wait, 60)
        monkeypatch.setattr(cluster, "GRACE", 0.5)
        process.kill()

    routes = {"/stall": stall, "/gone": reply(status=410), "/page": article()}
    with dask_cluster(tmp_path, 1) as dask, site(routes) as server:
        async with opened(dask.address) as reader:
            assert (await reader.read(request(f"{server.origin}/gone"))).error == "direct: HTTP 410"
            async with trio.open_nursery() as nursery:
                nursery.start_soon(lose, dask.workers[0])
                in_flight = await reader.read(request(f"{server.origin}/stall"))
            assert in_flight.kind == "outage"
            assert dask.address in in_flight.message

            monkeypatch.setattr(cluster, "CONNECT_TIMEOUT", 1)
            with pytest.raises(ConfigError, match="no workers"):
                async with opened(dask.address):
                    pass

            dask.scheduler.kill()
            assert (await reader.read(request(f"{server.origin}/page"))).kind == "outage"


async def test_workers_apply_the_guard_and_stop_with_their_coordinator(tmp_path):
    dropped = threading.Event()

    def stall(handler):
        token.run_sync_soon(reading.cancel)
        handler.rfile.read(1)
        dropped.set()

    token, reading = trio.lowlevel.current_trio_token(), trio.CancelScope()
    with dask_cluster(tmp_path, 1) as dask, site({"/": stall}) as server:
        async with open_reader(PageSettings(cluster=dask.address), {}) as reader:
            assert "private address" in (await reader.read(request(server.origin))).error
        assert not server.seen
        with reading:
            async with opened(dask.address) as reader:
                await reader.read(request(server.origin))
        assert await trio.to_thread.run_sync(dropped.wait, 10)


async def test_a_new_worker_takes_over_from_the_only_one(tmp_path):
    asked = threading.Event()

    def stall_once(handler):
        if asked.is_set():
            reply(status=410)(handler)
        else:
            asked.set()
            handler.server.closing.wait()

    async def replace_worker():
        await trio.to_thread.run_sync(asked.wait, 60)
        dask.workers[0].kill()
        dask.add_worker()

    with dask_cluster(tmp_path, 1) as dask, site({"/": stall_once}) as server, trio.fail_after(40):
        async with opened(dask.address) as reader, trio.open_nursery() as nursery:
            nursery.start_soon(replace_worker)
            assert (await reader.read(request(server.origin))).error == "direct: HTTP 410"
    assert server.paths.count("/") == 2
