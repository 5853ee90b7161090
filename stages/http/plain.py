"""One HTTP/1.1 connection straight to a provider, on a trio socket and llhttp, the parser of Node.js.

At a thousand requests a second, httpcore and h11, which are pure Python, would take half of a run's time.
"""

import math
import re
import socket
import time
from collections import deque
from contextlib import suppress
from functools import lru_cache
from typing import Self

import httptools
import httpx
import trio

from querymill.stages.http.backends import KEEPALIVE_S, parse_url, tls_context
from querymill.stages.http.messages import NoReply, Reply, Request, Transit

MAX_HEAD_BYTES = 100 * 1024
_TOKEN = r"[-!#$%&'*+.^_`|~0-9A-Za-z]+"
_LENGTH = re.compile(rb"^content-length:(.*)\n", re.IGNORECASE | re.MULTILINE)
_HEAD_WITH_LENGTH = re.compile(rb"(?>.*?\ncontent-length:).*?\n\r?\n", re.IGNORECASE | re.DOTALL)
_HEADER = re.compile(rf"{_TOKEN}: [^\0\n\r\v\f]*")


class PlainConnection:
    """Opens with its first request."""

    def __init__(self, url: httpx.URL) -> None:
        self._host = url.raw_host.decode()
        self._tls = tls_context() if url.scheme == "https" else None
        self._port = url.port or (443 if self._tls else 80)
        self._tcp: TcpStream | None = None
        self._stream: trio.abc.Stream
        self._body: _Body | None = None

    async def send(self, request: Request, transit: Transit) -> tuple[Reply, "_Body"]:
        """Return the reply's head, and its body as a stream to read and close."""
        message = _encoded(request)
        if not self._tcp:
            await self._open()
        transit.sent = True
        transit.on_sent()
        body = self._body = _Body(self._stream, transit)
        # A server that refuses a request may say why and hang up before it has all of it.
        with suppress(trio.BrokenResourceError):
            await self._stream.send_all(message)
        return await body.head(), body

    def reusable(self, *, rested: bool) -> bool:
        """A socket that is readable between requests has been closed, or holds bytes that answer nothing."""
        fresh = self._body and time.monotonic() < self._body.keep_until
        return bool(fresh and self._tcp and (not rested or self._tcp.is_quiet()))

    def close(self) -> None:
        if self._tcp:
            self._tcp.close()

    async def _open(self) -> None:
        self._stream = self._tcp = tcp = await TcpStream.open(self._host, self._port)
        if self._tls:
            self._stream = trio.SSLStream(tcp, self._tls, server_hostname=self._host, https_compatible=True)
            await self._stream.do_handshake()


def _encoded(request: Request) -> bytes:
    head, body = _head(request.method, request.url, *request.headers.items()), request.body or b""
    if body or request.method != "GET":
        return b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body)
    return head + b"\r\n"


@lru_cache(maxsize=16)
def _head(method: str, url: str, *headers: tuple[str, str]) -> bytes:
    lines = [f"{name}: {value}" for name, value in headers]
    if not all(map(_HEADER.fullmatch, lines)) or not re.fullmatch(_TOKEN, method):
        raise NoReply("unsendable", "the method or a header has characters that HTTP does not allow")
    return "\r\n".join((f"{method} {parse_url(url).raw_path.decode()} HTTP/1.1", *lines, "")).encode()


def _with_one_length(head: bytes) -> bytes:
    """The head with its Content-Length stated once, if all the values that it gives are the same."""
    lengths = {value.strip() for line in _LENGTH.findall(head) for value in line.split(b",")}
    if len(lengths) > 1:
        return head
    return _LENGTH.sub(b"", head).rstrip() + b"\r\ncontent-length: %b\r\n\r\n" % lengths.pop()


class _Body:
    """One reply as it arrives. The parser calls the methods whose names begin with `on_`."""

    def __init__(self, stream: trio.abc.Stream, transit: Transit) -> None:
        self.keep_until = -math.inf  # for how long its connection may carry another request
        self._stream = stream
        self._transit = transit
        self._parser: httptools.HttpResponseParser | None = self._new_parser()
        self._start = b""  # what has arrived while the head is not whole
        self._headers: dict[str, str] = {}
        self._head: Reply | None = None
        self._chunks: deque[bytes] = deque()
        self._since_progress = 0
        self._ended = False

    async def head(self) -> Reply:
        while not self._head:
            await self._receive()
        return self._head

    def __aiter__(self) -> "_Body":
        return self

    async def __anext__(self) -> bytes:
        while not self._chunks:
            if self._ended:
                raise StopAsyncIteration
            await self._receive()
        return self._chunks.popleft()

    async def aclose(self) -> None:
        self._parser = None  # it refers back to this, which would keep the body until the next collection
        self._chunks.clear()

    async def _receive(self) -> None:
        if not (data := await self._stream.receive_some()):
            framed = "content-length" in self._headers or "transfer-encoding" in self._headers
            if not self._head or framed:
                raise ConnectionError("the server hung up before its reply was whole")
            self._ended = True
            return
        self._transit.heard = True
        self._since_progress += len(data)
        self._start = b"" if self._head else self._start + data
        error = self._parse(data)
        if error and not self._head and "Content-Length" in error:
            # llhttp refuses a length that a proxy has repeated, which RFC 9110 lets a client accept.
            if not (head := _HEAD_WITH_LENGTH.match(self._start)):
                error = ""  # the parser keeps its error, so this is tried again when more has arrived
            else:
                self._parser, self._headers = self._new_parser(), {}
                error = self._parse(_with_one_length(head[0]) + self._start[head.end() :])
        if error and not self._ended:
            raise ConnectionError(f"the reply is not HTTP ({error})")
        if self._since_progress > MAX_HEAD_BYTES:
            raise ConnectionError(f"the reply's headers are longer than {MAX_HEAD_BYTES // 1024} kB")

    def _new_parser(self) -> httptools.HttpResponseParser:
        parser = httptools.HttpResponseParser(self)
        # Sloppy servers are forgiven. The dangers in the name are those of passing a message on.
        parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        return parser

    def _parse(self, data: bytes | bytearray) -> str:
        """Feed the parser, and return its complaint if it has one."""
        assert self._parser
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.keep_until = -math.inf
            return str(error) or type(error).__name__
        return ""

    def on_message_begin(self) -> None:
        if self._ended:
            raise ValueError("a second reply to one request")

    def on_header(self, raw_name: bytes, raw_value: bytes) -> None:
        if not self._head:  # or it is a trailer
            name, value = raw_name.decode("latin-1").lower(), raw_value.decode(errors="replace").strip()
            self._headers[name] = f"{self._headers[name]}, {value}" if name in self._headers else value

    def on_headers_complete(self) -> None:
        assert self._parser
        if (status := self._parser.get_status_code()) >= 200:
            self._head, self._since_progress = Reply(status, self._headers, b""), 0
        else:
            self._headers = {}

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self._since_progress = 0

    def on_message_complete(self) -> None:
        assert self._parser
        self._ended = self._head is not None
        if self._ended and self._parser.should_keep_alive():
            self.keep_until = time.monotonic() + KEEPALIVE_S


_RECEIVE_BYTES = 65536


class TcpStream(trio.abc.Stream):
    """A TCP stream on which a request and its reply take one turn of the scheduler, where trio's takes three.

    For one task at a time. Sending is no checkpoint unless it has to wait; receiving always is.
    """

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        connected.setblocking(False)

    @classmethod
    async def open(cls, host: str, port: int) -> Self:
        return cls(socket.socket(fileno=(await trio.open_tcp_stream(host, port)).socket.detach()))

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        left = memoryview(data)
        while left:
            try:
                left = left[self._socket.send(left) :]
            except BlockingIOError:
                await self.wait_send_all_might_not_block()
            except OSError as error:
                raise trio.BrokenResourceError from error

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.wait_writable(self._socket)

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        while True:
            await trio.lowlevel.wait_readable(self._socket)
            try:
                return self._socket.recv(max_bytes or _RECEIVE_BYTES)
            except BlockingIOError:
                continue
            except OSError as error:
                raise trio.BrokenResourceError from error

    def is_quiet(self) -> bool:
        """Whether it is open at both ends, and has nothing to read."""
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            trio.lowlevel.notify_closing(self._socket)
            self._socket.close()

    async def aclose(self) -> None:
        self.close()
