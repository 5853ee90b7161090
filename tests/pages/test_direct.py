"""Direct fetching over real sockets."""

import gzip
import socket
import ssl
import subprocess

import pytest
import trio
from support.servers import program
from support.site import article, prose, reply, request, site

from querymill.stages.pages.download import IN_MEMORY
from querymill.stages.pages.reader import open_reader
from querymill.stages.pages.settings import PageSettings


def opened(**settings):
    usual = {"allow_private": True, "host_delay": 0, "cooldown": 0, "workers": 1}
    return open_reader(PageSettings(**usual | settings), {})


def drip(handler):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n")
    while not handler.server.closing.wait(0.02):
        handler.wfile.write(b"x")


def hang_up(handler):
    handler.close_connection = True


async def test_pages_arrive_however_they_are_sent():
    routes = {
        "/robots.txt": reply(status=301, location="/rules"),
        "/rules": reply("\ufeffUser-agent: *\nDisallow: /secret", type="text/plain"),
        "/plain": article("tides"),
        "/zipped": reply(gzip.compress(article("zips").encode()), content_encoding="gzip"),
        "/untyped": reply(article("types"), type=None),
        "/moved": reply(status=308, location="caf\xc3\xa9"),
        "/caf%C3%A9": article("coffee"),
    }
    with site(routes) as server:
        async with opened(user_agent="AcmeBot/2") as reader:
            pages = [
                await reader.read(request(f"http://me:secret@127.0.0.1:{server.port}/{path}"))
                for path in ("plain", "zipped", "untyped", "moved", "secret")
            ]
    assert [page.title for page in pages[:4]] == [
        f"All about {x}" for x in ("tides", "zips", "types", "coffee")
    ]
    assert pages[4].error == "direct: disallowed by robots.txt"
    assert {seen.headers["User-Agent"] for seen in server.seen} == {"AcmeBot/2"}
    assert not any("Authorization" in seen.headers for seen in server.seen)


@pytest.mark.parametrize(
    ("route", "error", "requests"),
    [
        (reply("x" * 5001), "larger than max_bytes", 1),
        (reply(gzip.compress(b"x" * 1_000_000), content_encoding="gzip"), "larger than max_bytes", 1),
        (reply("plain", content_encoding="gzip"), "unreadable body", 1),
        (reply("x", type="video/mp4"), "video/mp4", 1),
        (reply(article(), 404), "HTTP 404", 1),
        (reply(status=503, cf_mitigated="challenge"), "captcha", 1),
        (reply(status=500), "HTTP 500", 2),
        (reply(status=429, retry_after="Fri, 01 Jan 2100 00:00:00 GMT"), "Retry-After", 1),
        (reply(status=302), "HTTP 302", 1),
        (reply(status=302, location="http://["), "redirect", 1),
        (hang_up, "connection failed", 2),
    ],
)
async def test_failures_say_why(route, error, requests):
    with site({"/": route}) as server:
        async with opened(max_bytes=5000) as reader:
            page = await reader.read(request(server.origin))
    assert (page.status, page.text, server.paths.count("/")) == ("failed", None, requests)
    assert error in page.error


async def test_a_large_body_waits_on_disk_and_a_full_disk_leaves_its_page_pending(tmp_path, monkeypatch):
    text = prose("tides", 4000)
    assert len(text) > IN_MEMORY
    with site({"/": reply(text, type="text/plain")}) as server:
        async with opened() as reader:
            assert (await reader.read(request(server.origin))).text == text
            monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
            deferral = await reader.read(request(server.origin))
    assert deferral.kind == "outage"
    assert "missing: cannot write" in deferral.message


async def test_a_refused_connection_says_so():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        async with opened() as reader:
            page = await reader.read(request(f"http://127.0.0.1:{deaf.getsockname()[1]}/"))
    assert "Connection refused" in page.error
    assert len(page.tried) == 2


async def test_a_dripping_body_runs_out_of_time():
    with site({"/": drip}) as server:
        async with opened(timeout=0.3) as reader:
            assert "no complete answer within 0.3 s" in (await reader.read(request(server.origin))).error


async def test_cancelling_one_read_leaves_the_reader_whole():
    with site({"/slow": drip, "/gone": reply(status=410)}) as server:
        async with opened(concurrency=1, host_concurrency=1) as reader:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(reader.read, request(f"{server.origin}/slow"))
                while "/slow" not in server.paths:
                    await trio.sleep(0.01)
                nursery.cancel_scope.cancel()
            assert (await reader.read(request(f"{server.origin}/gone"))).error == "direct: HTTP 410"


async def test_a_certificate_is_checked_against_the_name(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a.test"
    command = [*make.split(), "-addext", "subjectAltName=DNS:a.test", "-keyout", key, "-out", certificate]
    await trio.run_process([program("openssl"), *command], stderr=subprocess.DEVNULL)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))

    async def loopback(self, host):
        return ["127.0.0.1"]

    monkeypatch.setattr("querymill.stages.pages.guard.Resolver.addresses", loopback)
    with site({"/": reply(status=410)}, tls) as server:
        async with opened() as reader:
            right = await reader.read(request(f"https://a.test:{server.port}/"))
            wrong = await reader.read(request(f"https://b.test:{server.port}/"))
    assert right.error == "direct: HTTP 410"
    assert "untrusted certificate" in wrong.error
