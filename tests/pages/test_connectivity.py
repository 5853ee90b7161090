"""A machine that loses its network, with scripted names and connections in virtual time."""

from types import SimpleNamespace

import pytest
import trio
from support.readers import service
from support.site import request

from querymill.stages.http.connections import Connections
from querymill.stages.http.messages import NoReply, Reply
from querymill.stages.pages.guard import Resolver
from querymill.stages.pages.reader import open_reader
from querymill.stages.pages.settings import PageSettings


@pytest.fixture
def net(monkeypatch):
    """Every site answers 410, but for those named dead. `broken` is "names", "routes" or "silence"."""
    net = SimpleNamespace(broken=None, dialled=[])

    async def addresses(self, host):
        return [] if net.broken == "names" or host.startswith("dead") else ["127.0.0.1"]

    async def exchange(self, request, timeout, **options):
        if net.broken:
            await trio.sleep(timeout if net.broken == "silence" else 0)
            raise NoReply("timeout" if net.broken == "silence" else "unreachable", "no route")
        return Reply(410, {}, b"")

    async def dial(address, port):
        net.dialled.append((address, port))
        if net.broken == "silence":
            await trio.sleep_forever()
        if net.broken:
            raise OSError("no route")
        return SimpleNamespace(socket=SimpleNamespace(close=lambda: None))

    monkeypatch.setattr(Resolver, "addresses", addresses)
    monkeypatch.setattr(Connections, "exchange", exchange)
    monkeypatch.setattr(trio, "open_tcp_stream", dial)
    return net


def opened(**services):
    return open_reader(PageSettings(allow_private=True), services)


@pytest.mark.parametrize("broken", ["names", "routes", "silence"])
async def test_pages_stay_pending_until_the_network_is_back(net, broken, autojump_clock):
    async with opened() as reader:
        await reader.read(request("https://a.test/1"))
        net.broken = broken
        for url in ("https://a.test/2", "https://b.test/"):
            assert (await reader.read(request(url))).kind == "outage"
        net.broken = None
        assert (await reader.read(request("https://b.test/"))).error == "direct: HTTP 410"


async def test_no_service_is_paid_in_place_of_the_network(net, autojump_clock):
    calls = []
    async with opened(jina=service(calls=calls)) as reader:
        await reader.read(request("https://a.test/"))
        net.broken = "routes"
        assert (await reader.read(request("https://b.test/"))).kind == "outage"
    assert len(calls) == 1


async def test_dead_sites_fail_and_share_one_question_to_a_witness(net, autojump_clock):
    async def fails(n):
        assert "does not resolve" in (await reader.read(request(f"https://dead{n}.test/"))).error

    async with opened() as reader:
        await fails(0)
        assert not net.dialled
        await reader.read(request("https://a.test/"))
        async with trio.open_nursery() as nursery:
            for n in range(1, 50):
                nursery.start_soon(fails, n)
    assert net.dialled == [("127.0.0.1", 443)] * 2  # one for each attempt
