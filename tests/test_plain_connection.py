"""The quick connection to providers reads every framing of a reply as httpcore does."""

from contextlib import asynccontextmanager

import pytest
import trio
import trio.testing

from querymill.stages.http.connections import Connections
from querymill.stages.http.messages import NoReply, Request

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
both = pytest.mark.parametrize("to_provider", [True, False], ids=["plain", "httpcore"])


@asynccontextmanager
async def serving(reply, to_provider, *, hang_up=True, piece=7):
    """Yield a function that sends one request, and the list of the connections that were opened."""
    opened = []

    async def answer(stream):
        opened.append(stream)
        try:
            while await stream.receive_some():
                for at in range(0, len(reply), piece):
                    await stream.send_all(reply[at : at + piece])
                    await trio.testing.wait_all_tasks_blocked()
                if hang_up:
                    return
        except trio.BrokenResourceError:
            pass

    async with trio.open_nursery() as nursery:
        [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
        await nursery.start(trio.serve_listeners, answer, [listener])
        url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}"
        pool = Connections(url if to_provider else None)
        yield lambda **headers: pool.exchange(Request("GET", f"{url}/a b?q=é", headers), 30), opened
        await pool.aclose()
        nursery.cancel_scope.cancel()


@both
@pytest.mark.parametrize(
    "reply",
    [
        OK + b"X-A: 1\r\nx-a: 2 \r\nContent-Length: 5\r\n\r\nhello",
        b"HTTP/1.0 200 OK\r\nX-A: 1, 2\r\n\r\nhello",
        b"HTTP/1.1 200\nX-A: 1, 2\nContent-Length: 5\n\nhello",
        b"HTTP/1.1 103 Hints\r\nX-A: 0\r\n\r\n" + OK + b"X-A: 1, 2\r\nContent-Length: 5\r\n\r\nhello",
        OK + b"X-A: 1, 2\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\nhe\r\n3\r\nllo\r\n0\r\nX-A: 3\r\n\r\n",
        OK + b"Content-Length: 5\r\nX-A: 1\r\ncontent-length: 5\r\nX-A: 2\r\n\r\nhello",
        OK + b"X-A: 1, 2\r\nContent-Length: 5, 5\r\n\r\nhello",
    ],
)
async def test_a_whole_reply(reply, to_provider):
    async with serving(reply, to_provider) as (send, _):
        got = await send()
    assert (got.status, got.headers["x-a"], got.body) == (200, "1, 2", b"hello")


async def test_a_provider_may_put_a_space_after_a_chunk_size():
    async with serving(CHUNKED + b"5 ;a=b\r\nhello\r\n0 \r\n\r\n", True) as (send, _):
        assert (await send()).body == b"hello"


@both
@pytest.mark.parametrize(
    "reply",
    [
        b"",
        OK + b"Content-Le",
        OK + b"Content-Length: 9\r\n\r\nhello",
        CHUNKED + b"5\r\nhello\r\n",
        CHUNKED + b"zz\r\nhello\r\n0\r\n\r\n",
        OK + b"Content-Length: 5\r\nContent-Length: 4\r\n\r\nhello",
        b"SSH-2.0-OpenSSH\r\n\r\n",
    ],
)
async def test_a_reply_that_is_cut_or_not_http_is_none(reply, to_provider):
    async with serving(reply, to_provider) as (send, _):
        with pytest.raises(NoReply) as raised:
            await send()
    assert raised.value.fault == "broken"


@both
async def test_endless_headers_are_refused(to_provider):
    async with serving(OK + b"X-A: " + b"a" * 10**6, to_provider, hang_up=False, piece=10**6) as (send, _):
        with pytest.raises(NoReply) as raised:
            await send()
    assert raised.value.fault == "broken"


@pytest.mark.parametrize(
    ("reply", "connections"),
    [
        (OK + b"Content-Length: 2\r\n\r\nhi", 1),
        (OK + b"Connection: close\r\nContent-Length: 2\r\n\r\nhi", 3),
        (OK + b"Content-Length: 2\r\n\r\nhi" + OK + b"Content-Length: 5\r\n\r\nwrong", 3),
    ],
)
async def test_a_connection_is_reused_only_if_it_is_clean(reply, connections):
    async with serving(reply, True, hang_up=False, piece=1000) as (send, opened):
        assert [(await send()).body for _ in range(3)] == [b"hi"] * 3
    assert len(opened) == connections


@both
async def test_a_header_cannot_hold_another(to_provider):
    async with serving(OK + b"\r\n", to_provider) as (send, _):
        with pytest.raises(NoReply) as raised:
            await send(query="a\r\nx-evil: 1")
    assert raised.value.fault == "unsendable"
