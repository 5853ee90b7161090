"""The guard against private addresses.

Every name resolves through a stub to 127.0.0.1, and a fence lets connections reach this test's own
servers only, whatever the guard does.
"""

import socket
from contextlib import ExitStack

import pytest
import trio
from support.readers import service
from support.site import article, reply, request, site

from querymill.stages.pages import guard
from querymill.stages.pages.reader import open_reader
from querymill.stages.pages.settings import PageSettings


class Network:
    def __init__(self, stack):
        self.stack = stack
        self.ports = set()
        self.dialled = []
        self.lookups = []
        self.names = {}

    def site(self, routes):
        server = self.stack.enter_context(site(routes))
        self.ports.add(server.port)
        return server

    def getaddrinfo(self, host, port, family=0, type=0, proto=0, flags=0):
        if host != "127.0.0.1":
            self.lookups.append(host)
        addresses = self.names.get(host, ["127.0.0.1"])
        if not addresses:
            raise socket.gaierror(socket.EAI_NONAME, "unknown name")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port or 0)) for address in addresses]


@pytest.fixture
def network(monkeypatch):
    connect = trio.open_tcp_stream

    async def fence(host, port, **options):
        stub.dialled.append(host)
        assert host == "127.0.0.1"
        assert port in stub.ports
        return await connect(host, port, **options)

    with ExitStack() as stack:
        stub = Network(stack)
        monkeypatch.setattr(trio, "open_tcp_stream", fence)
        monkeypatch.setattr(socket, "getaddrinfo", stub.getaddrinfo)
        yield stub


async def read(url, services=(), settings=(), **options):
    settings = PageSettings(host_delay=0, cooldown=0, **dict(settings))
    async with open_reader(settings, dict(services), **options) as reader:
        return await reader.read(request(url))


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "127.9.9.9", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.0.1"),
        *("100.64.0.1", "192.0.0.9", "198.18.0.1", "224.0.0.1", "255.255.255.255"),
        *("::", "::1", "fe80::1", "fe80::1%eth0", "fd00::1", "fec0::1", "ff0e::1"),
        *("::ffff:127.0.0.1", "::ffff:10.0.0.1", "::127.0.0.1", "64:ff9b::10.0.0.1", "2002:7f00:1::"),
    ],
)
def test_private_addresses_are_known_by_their_digits(address):
    assert not guard.is_public(address)


@pytest.mark.parametrize(
    "address", ["11.1.1.1", "172.32.0.1", "2a00::1", "::ffff:11.1.1.1", "64:ff9b::b01:101"]
)
def test_public_addresses_are_known_by_their_digits(address):
    assert guard.is_public(address)


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "localhost", "a.test", "2130706433", "0x7f.1", "127.1", "[::ffff:127.0.0.1]"]
)
async def test_loopback_is_refused_however_it_is_spelled(network, host):
    server, calls = network.site({"/": article()}), []
    page = await read(f"http://{host}:{server.port}/", {"jina": service(calls=calls)})
    assert page.status == "failed"
    assert "allow_private" in page.error
    assert (network.dialled, calls) == ([], [])


@pytest.mark.parametrize("path", ["/page", "/forward", "/robots.txt"])
async def test_a_redirect_away_from_a_trusted_origin_is_checked(network, path):
    inner = network.site({"/": article()})
    target = f"http://inner.test:{inner.port}/"
    forward = f'<html><head><meta http-equiv="refresh" content="0;url={target}"></head><body></body></html>'
    outer = network.site({path: forward if path == "/forward" else reply(status=302, location=target)})
    page = await read(outer.origin + path.replace("robots.txt", "any"), trusted=[outer.origin])
    assert "inner.test is a private address" in page.error
    assert (outer.paths[-1], inner.seen) == (path, [])


async def test_the_address_that_was_checked_is_the_one_dialled(network, monkeypatch):
    """So a name that answers differently the second time is never asked a second time."""
    monkeypatch.setattr(guard, "is_public", lambda address: address == "127.0.0.1")
    server = network.site({"/": reply(status=410)})
    assert (await read(f"http://a.test:{server.port}/")).error == "direct: HTTP 410"
    assert (network.lookups, set(network.dialled)) == (["a.test"], {"127.0.0.1"})
    assert server.seen[-1].headers["Host"] == f"a.test:{server.port}"

    network.names["mixed.test"] = ["127.0.0.1", "::ffff:127.0.0.1"]
    assert "private" in (await read(f"http://mixed.test:{server.port}/")).error


async def test_services_are_not_told_of_private_urls(network):
    calls = []
    services = {"jina": service(calls=calls)}
    network.names = {"wiki": [], "wiki.corp": [], "unknown.test": []}
    for host in ("a.test", "127.0.0.1", "wiki", "wiki.corp"):
        assert "private" in (await read(f"http://{host}/", services, direct=False)).error
    assert not calls
    assert (await read("http://unknown.test/", services, direct=False)).status == "ok"
    assert (await read("http://a.test/", services, {"allow_private": True}, direct=False)).status == "ok"


async def test_an_alias_is_served_by_its_live_origin_and_keeps_its_name(network):
    body = article().replace("</p>", ' <a href="/next">More here</a>.</p>', 1)
    server = network.site({"/old?x=1": reply(status=301, location="/new"), "/new": body})
    page = await read("http://sandbox.invalid/old?x=1", aliases={"http://sandbox.invalid": server.origin})
    assert page.url == "http://sandbox.invalid/old?x=1"
    assert "(http://sandbox.invalid/next)" in page.text
    assert not network.lookups


async def test_a_proxy_is_used_only_when_asked_for_and_never_for_private_urls(network, monkeypatch):
    server = network.site({"/": reply(status=410)})
    url = f"http://a.test:{server.port}/"
    proxy = network.site({url: reply(status=418)})
    monkeypatch.setenv("http_proxy", proxy.origin)
    assert (await read(url, settings={"allow_private": True})).error == "direct: HTTP 410"
    assert "private" in (await read(url, settings={"use_proxy": True})).error
    assert not proxy.seen
    assert (await read(url, settings={"allow_private": True, "use_proxy": True})).error == "direct: HTTP 418"
