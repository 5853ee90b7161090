"""What a failing connection costs, for searches and for pages. Every server is this test's own."""

import base64
import gzip
import html
import json
import socket
import struct
import zlib
from contextlib import ExitStack
from functools import partial
from urllib.parse import quote, quote_plus

import httpx
import pytest
import trio
from support.site import article, reply, request, site

import querymill
from querymill.stages.fetch.providers.base import Search
from querymill.stages.fetch.providers.exa import Exa
from querymill.stages.fetch.sending import exchange
from querymill.stages.http.connections import Connections
from querymill.stages.pages.reader import open_reader
from querymill.stages.pages.settings import PageSettings
from querymill.stages.records import Options

ANSWER = b'{"results": [{"url": "https://a.example/"}]}'
KEY = "me@a.example:s3cr+t/Pa55&w0rd=="


async def ask(url, connections=None, *, timeout=30, key="key"):
    pool = connections or Connections(url)
    try:
        done = await exchange(
            Exa(Exa.Settings(base_url=url)), pool, [Search("oak", Options())], key, timeout, ""
        )
        return done.tidied(key)
    finally:
        if not connections:
            await pool.aclose()


async def read(*urls, **settings):
    settings = PageSettings(allow_private=True, host_delay=0, cooldown=0, **settings)
    async with open_reader(settings, {}) as reader:
        return [await reader.read(request(url)) for url in urls]


@pytest.fixture
def silent():
    """The port of a listener that accepts nothing. With a `full` backlog, no connection to it opens."""

    def listen(*, full):
        address = stack.enter_context(
            socket.create_server(("127.0.0.1", 0), backlog=0 if full else 9)
        ).getsockname()
        for _ in range(3 * full):
            filler = stack.enter_context(socket.socket())
            filler.setblocking(False)
            filler.connect_ex(address)
        return address[1]

    with ExitStack() as stack:
        yield listen


@pytest.mark.parametrize("stall", ["tcp", "tls", "proxy", "tunnel", "given transport"])
async def test_a_connection_that_never_opens_is_not_charged(silent, monkeypatch, stall):
    port = silent(full=stall not in ("tls", "tunnel"))
    url = f"{'https' if stall in ('tls', 'tunnel') else 'http'}://127.0.0.1:{port}"
    if stall in ("proxy", "tunnel"):
        url = url.replace("127.0.0.1", "provider.invalid")
        monkeypatch.setattr("urllib.request.getproxies", lambda: {"all": f"127.0.0.1:{port}"})
    given = httpx.AsyncHTTPTransport() if stall == "given transport" else None
    done = await ask(url, Connections(url, given), timeout=0.2)
    assert (done.result.kind, done.possibly_billed, done.unreachable) == ("network", False, True)


async def test_a_given_transports_connect_timeout_is_not_charged():
    def time_out(request):
        raise httpx.ConnectTimeout("")

    done = await ask("http://a", Connections("http://a", httpx.MockTransport(time_out)))
    assert (done.possibly_billed, done.unreachable) == (False, True)


async def test_a_request_that_left_and_got_no_reply_is_charged(silent):
    done = await ask(f"http://127.0.0.1:{silent(full=False)}", timeout=0.5)
    assert (done.result.kind, done.possibly_billed) == ("timeout", True)


async def test_a_page_whose_connection_never_opens_says_so(silent):
    [page] = await read(f"http://127.0.0.1:{silent(full=True)}/", timeout=0.1)
    assert "connection failed" in page.error


async def one_request_each(nursery, before_reset=None):
    """Reset any second request on a connection. Returns the origin, and what became of each request."""
    fates = []

    async def serve(stream):
        await stream.receive_some()
        fates.append("served")
        await stream.send_all(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(ANSWER), ANSWER))
        if await stream.receive_some():
            fates.append("reset")
            if before_reset:
                await before_reset(stream)
            else:
                stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    [listener] = await nursery.start(partial(trio.serve_tcp, serve, 0, host="127.0.0.1"))
    return f"http://127.0.0.1:{listener.socket.getsockname()[1]}", fates


async def test_a_reset_second_request_is_not_charged_and_reuse_stops(nursery, mock_clock):
    url, fates = await one_request_each(nursery)
    pool = Connections(url)
    done = [await ask(url, pool) for _ in range(5)]
    assert fates == ["served", "reset", "served", "served", "served"]
    assert not any(each.possibly_billed or each.unreachable for each in done)
    assert [each.stale for each in done] == [False, True, False, False, False]

    for _ in range(100):
        mock_clock.jump(10)
        await ask(url, pool)
    assert fates.count("reset") == 3


@pytest.mark.parametrize("sign", ["time", "bytes"])
async def test_a_reset_after_a_sign_of_work_stays_charged(nursery, mock_clock, sign):
    async def work(stream):
        mock_clock.jump(2) if sign == "time" else await stream.send_all(b"HTTP/1.1 200 O")

    url, _ = await one_request_each(nursery, work)
    pool = Connections(url)
    _, second = await ask(url, pool), await ask(url, pool)
    assert (second.possibly_billed, second.stale) == (True, False)


async def test_a_reset_second_request_costs_a_page_no_try(nursery, monkeypatch):
    monkeypatch.setattr("querymill.stages.http.connections.TURNED_AWAY_S", 30)
    url, fates = await one_request_each(nursery)
    pages = await read(f"{url}/1", f"{url}/2", min_length=1)
    assert [(page.status, page.tried) for page in pages] == [("ok", [])] * 2
    assert fates == ["served", "reset", "served", "served"]


PACKINGS = pytest.mark.parametrize(
    ("encoding", "pack"),
    [("gzip", gzip.compress), ("deflate", zlib.compress), ("deflate", partial(zlib.compress, wbits=-15))],
)


async def answered(status, body, key="key", **headers):
    response = httpx.Response(status, headers=headers, stream=httpx.ByteStream(body))
    return await ask("http://a", Connections("http://a", httpx.MockTransport(lambda _: response)), key=key)


@PACKINGS
async def test_every_member_of_a_body_is_read_and_a_cut_anywhere_is_a_failure(encoding, pack):
    first, second = pack(ANSWER[:20]), pack(ANSWER[20:])
    headers = {"content-encoding": encoding}
    assert (await answered(200, first + second, **headers)).reply.body == ANSWER
    for cut in set(range(1, len(first + second))) - {len(first)}:
        done = await answered(200, (first + second)[:cut], **headers)
        assert (done.result.kind, done.reply, done.possibly_billed) == ("bad_response", None, True)


@pytest.mark.parametrize("tail", [b"\0\0\0", b"\r\n", b"<!-- cached -->"])
async def test_padding_after_a_whole_body_is_ignored(tail):
    done = await answered(200, gzip.compress(ANSWER) + tail, **{"content-encoding": "gzip"})
    assert done.reply.body == ANSWER


async def test_a_page_cut_short_fails_and_one_of_two_members_is_whole():
    text = article().encode()
    routes = {
        "/cut": reply(gzip.compress(text * 9, 0)[:3000], content_encoding="gzip"),
        "/two": reply(gzip.compress(text[:900]) + gzip.compress(text[900:]), content_encoding="gzip"),
        "/plain": reply(text),
    }
    with site(routes) as server:
        cut, two, plain = await read(*(server.origin + path for path in routes))
    assert (cut.status, two.text) == ("failed", plain.text)
    assert "cut short" in cut.error


def basic(text):
    return base64.b64encode(text.encode()).decode()


@pytest.mark.parametrize(
    "echo",
    [
        KEY.replace("+", "\\u002b").replace("=", "\\u003D").replace("/", "\\/"),
        KEY.replace("+", "\\\\u002B"),
        "".join(f"\\u{ord(char):04x}" for char in KEY),
        quote(KEY),
        quote_plus(KEY).replace("%2B", "%2b"),
        quote(quote(KEY, safe="")),
        html.escape(KEY).replace("+", "&#43;").replace("=", "&#x3D;").replace("/", "&sol;"),
        basic(KEY),
        basic(KEY).replace("=", "\\u003d"),
        basic(f"{KEY}:"),
        KEY.partition(":")[2],
    ],
)
async def test_an_echoed_key_is_hidden_however_it_is_written(echo):
    hit = f'{{"results": [{{"url": "https://a.example/", "title": "for {echo} only"}}]}}'
    assert (await answered(200, hit.encode(), KEY)).result[0].hits[0].title == "for [key] only"
    refusal = await answered(401, f'{{"error": "bad {echo}!"}}'.encode(), KEY)
    assert "bad [key]!" in refusal.result.message


@pytest.mark.parametrize("user", ["", "a", "ab"])
async def test_a_key_is_hidden_behind_any_user_name(user):
    done = await answered(401, json.dumps({"error": basic(f"{user}:{KEY}")}).encode(), KEY)
    assert len(json.loads(done.reply.body)["error"].replace("[key]", "")) < 10


async def test_a_key_that_is_an_ordinary_word_is_left_in_hits():
    hit = b'{"results": [{"url": "https://a.example/", "title": "a masterkey"}]}'
    assert (await answered(200, hit, "masterkey")).reply.body == hit


async def test_a_server_that_resets_second_requests_fails_no_row_and_is_paid_what_it_served(
    nursery, monkeypatch
):
    monkeypatch.setattr("querymill.stages.http.connections.TURNED_AWAY_S", 30)
    url, fates = await one_request_each(nursery)
    table = {"base_url": url, "api_key_env": "TEST_KEY", "rate": "unlimited", "cost": 0.01}
    config = {"providers": {"exa": table}, "retry": {"max_retries": 0}}
    async with querymill.Client(config=config) as client:
        results = [await client.search(f"oak {number}") for number in range(5)]
    assert [(result.status, result.cost_usd) for result in results] == [("ok", 0.01)] * 5
    assert (fates.count("served"), fates.count("reset")) == (5, 1)
