"""The HTTP layer, over real sockets."""

import gzip
import socket
import ssl
import subprocess
import zlib
from contextlib import suppress
from functools import partial

import pytest
import trio
from support.servers import program

import querymill
from querymill.stages.fetch.providers.base import Request
from querymill.stages.http.backends import Route
from querymill.stages.http.connections import Connections
from querymill.stages.http.messages import NoReply


async def serve(nursery, body=b"{}", headers=b"", tls=None):
    """Answer every request alike, except that "hang" is never answered. Returns the port and the requests."""
    seen = []

    async def answer(stream):
        try:
            async for data in stream:
                seen.append(data)
                if b"hang" in data:
                    await trio.sleep_forever()
                if data.endswith((b"}", b"\r\n\r\n")) and (data.startswith(b"GET") or data.endswith(b"}")):
                    head = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n%b\r\n" % (len(body), headers)
                    await stream.send_all(head + body)
        except trio.BrokenResourceError:
            pass

    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    port = listeners[0].socket.getsockname()[1]
    if tls:
        listeners = [trio.SSLListener(each, tls, https_compatible=True) for each in listeners]
    nursery.start_soon(trio.serve_listeners, answer, listeners)
    return port, seen


async def tunnel(nursery, port):
    """A proxy that joins every client to one port. Returns its URL and the requests that it was sent."""
    greetings = []

    async def pump(source, sink):
        with suppress(trio.BrokenResourceError):
            async for data in source:
                await sink.send_all(data)

    async def join(client):
        greetings.append(await client.receive_some())
        await client.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
        async with await trio.open_tcp_stream("127.0.0.1", port) as server, trio.open_nursery() as both:
            both.start_soon(pump, client, server)
            both.start_soon(pump, server, client)

    [listener] = await nursery.start(partial(trio.serve_tcp, join, 0, host="127.0.0.1"))
    return f"http://me:pw@127.0.0.1:{listener.socket.getsockname()[1]}", greetings


async def get(url):
    pool = Connections(url)
    try:
        return await pool.exchange(Request("GET", url, {}))
    finally:
        await pool.aclose()


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [(b"gzip", gzip.compress), (b"deflate", zlib.compress), (b"deflate", partial(zlib.compress, wbits=-15))],
)
async def test_replies_are_decompressed(nursery, encoding, compress):
    port, _ = await serve(nursery, compress(b"hello"), b"content-encoding: %b\r\n" % encoding)
    assert (await get(f"http://127.0.0.1:{port}/")).body == b"hello"


@pytest.mark.parametrize("compressed", [True, False])
async def test_replies_over_32_mb_are_refused(nursery, compressed):
    body = bytes(32 * 2**20 + 1)
    port, _ = await serve(
        nursery, *((gzip.compress(body, 1), b"content-encoding: gzip\r\n") if compressed else (body,))
    )
    with pytest.raises(NoReply, match="larger than 32 MB"):
        await get(f"http://127.0.0.1:{port}/")


async def test_the_proxy_variables_are_obeyed(nursery, monkeypatch):
    port, seen = await serve(nursery)
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{port}")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.2", 0))
        url = f"http://127.0.0.2:{deaf.getsockname()[1]}/search"
        await get(url)
        assert seen[0].startswith(f"GET {url} ".encode())
        monkeypatch.setenv("NO_PROXY", "127.0.0.2")
        with pytest.raises(NoReply, match="refused"):
            await get(url)


async def test_certificates_are_checked_against_ssl_cert_file(nursery, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [program("openssl"), *make.split(), "-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    port, _ = await serve(nursery, tls=tls)
    with pytest.raises(NoReply, match=r"CERTIFICATE_VERIFY_FAILED.*SSL_CERT_FILE"):
        await get(f"https://127.0.0.1:{port}/")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert (await get(f"https://127.0.0.1:{port}/")).status == 200

    proxy, greetings = await tunnel(nursery, port)
    pool, url = Connections(), f"https://127.0.0.1:{port}/"
    for _ in range(2):
        assert (await pool.exchange(Request("GET", url, {}), route=Route(proxy))).status == 200
    await pool.aclose()
    [greeting] = greetings
    assert greeting.startswith(b"CONNECT 127.0.0.1:")
    assert b"Proxy-Authorization: Basic bWU6cHc=" in greeting


async def test_after_five_requests_are_cancelled_on_two_connections_the_next_works(nursery):
    port, _ = await serve(nursery, b'{"results": [{"url": "https://a.example/"}]}')
    table = {
        "base_url": f"http://127.0.0.1:{port}",
        "api_key_env": "TEST_KEY",
        "rate": "unlimited",
        "concurrency": 2,
    }
    config = {"providers": {"exa": table}, "retry": {"timeout": 1}}
    async with querymill.Client(config=config) as client:
        with trio.move_on_after(0.2):
            async with trio.open_nursery() as callers:
                for number in range(5):
                    callers.start_soon(client.search, f"hang {number}")
        assert (await client.search("oak", deadline=30)).status == "ok"
