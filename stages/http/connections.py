"""The pool of keep-alive connections, and the verdict on a request that fails."""

import math
import ssl
from collections.abc import AsyncIterable, Awaitable, Callable
from functools import lru_cache
from importlib.metadata import version
from typing import TypeAlias

import httpx
import trio

from querymill.stages.http.backends import (
    BROKEN,
    NEVER_OPENED,
    UNSENDABLE,
    Connection,
    GivenTransport,
    Route,
    parse_url,
    proxy_for,
)
from querymill.stages.http.messages import Fault, NoReply, Reply, Request, Transit, read_body
from querymill.stages.http.plain import PlainConnection

MAX_REPLY_BYTES = 32 * 2**20
TURNED_AWAY_S = 0.5  # a round trip at its longest: a server that hangs up later may have done the work
# Reuse stops for longer each time, and not for good at once, since one restart of a server looks the same.
NO_REUSE_S = (15, 120, 900, 3600)
_UNKNOWN_ISSUER = (2, 18, 19, 20, 21)  # OpenSSL's codes for a chain that ends at no trusted certificate
_NEVER = (-math.inf, -1)

Backend: TypeAlias = PlainConnection | Connection | GivenTransport


class Connections:
    """A stack of single connections, to the provider at `base_url` or to any host.

    One httpx pool scans all its connections for every request, and collapses at about a hundred of them.
    No redirect is followed, so a key can only reach the host that it is meant for. Nothing is sent twice.
    """

    def __init__(
        self,
        base_url: str | None = None,
        transport: httpx.AsyncBaseTransport | None = None,
        *,
        max_bytes: int = MAX_REPLY_BYTES,
        most_idle: float = math.inf,
    ) -> None:
        self._given = transport and GivenTransport(transport)
        self._max_bytes = max_bytes
        self._most_idle = most_idle
        self._headers = {
            "user-agent": f"querymill/{version('querymill')}",
            "accept-encoding": "gzip, deflate",
        }
        self._spell = str.lower if base_url else str.title  # some sites turn away any other spelling
        self._idle: list[tuple[object, Backend]] = []  # with their servers, oldest first
        self._no_reuse: dict[object, tuple[float, int]] = {}  # until when, and how many times before
        self._route = Route()
        self._to_provider = bool(base_url)
        if base_url and not transport:
            url = httpx.URL(base_url)
            if url.host not in ("127.0.0.1", "::1", "localhost"):
                self._route = Route(proxy_for(url))
            self._new(url, self._route)  # a bad proxy or certificate file is told of before any request

    async def exchange(
        self,
        request: Request,
        timeout: float = math.inf,
        *,
        route: Route | None = None,
        connect_timeout: float = math.inf,
        on_sent: Callable[[], None] = lambda: None,
        wants_body: Callable[[Reply], bool] = lambda head: True,
        raw_body_to: Callable[[AsyncIterable[bytes]], Awaitable[None]] | None = None,  # not to `Reply.body`
    ) -> Reply:
        """Send one request. Raises `NoReply`, or `ConfigError` for a bad proxy or certificate file."""
        (url, scheme, host), route = _place(request.url), route or self._route
        headers = {"host": host, **self._headers, **request.headers}
        request.headers = dict(zip(map(self._spell, headers), headers.values(), strict=True))
        server = (scheme, host, route)
        kept = self._take(server)
        connection = kept or self._given or self._new(url, route)
        started, opening = trio.current_time(), min(timeout, connect_timeout)

        def sent() -> None:
            if opening < timeout:
                limit.deadline = started + timeout
            on_sent()

        transit, whole = Transit(sent), False
        try:
            with trio.move_on_at(started + opening) as limit:
                reply, stream = await connection.send(request, transit)
                try:
                    if (wanted := wants_body(reply)) and raw_body_to:
                        await raw_body_to(stream)
                    elif wanted:
                        encoding = reply.headers.get("content-encoding", "")
                        reply.body = await read_body(stream, encoding, self._max_bytes)
                finally:
                    await stream.aclose()
                whole = True
                return reply
        except BROKEN + UNSENDABLE as error:
            fault: Fault = "broken"
            if isinstance(error, UNSENDABLE) and not transit.heard:
                fault = "unsendable"
            elif isinstance(error, NEVER_OPENED) or not transit.sent:
                fault = "unreachable"
            elif kept and not transit.heard:
                self._stop_reuse(server)
                fault = "stale" if trio.current_time() - started <= TURNED_AWAY_S else "broken"
            raise NoReply(fault, _root_cause(error)) from error
        finally:
            if whole and self._may_reuse(server, connection, rested=False):
                self._idle.append((server, connection))
                if len(self._idle) > self._most_idle:
                    self._idle.pop(0)[1].close()
            else:
                connection.close()
        if transit.sent:
            raise NoReply("timeout", f"no whole reply within {timeout:g} s")
        raise NoReply("unreachable", f"no connection opened within {opening:.3g} s")

    async def aclose(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()

    def _new(self, url: httpx.URL, route: Route) -> Backend:
        """httpcore knows proxies and the oddities of the open web, and takes three times the CPU."""
        return PlainConnection(url) if self._to_provider and not route.proxy else Connection(url, route)

    def _take(self, server: object) -> Backend | None:
        for index in reversed(range(len(self._idle))):
            if self._idle[index][0] == server:
                _, connection = self._idle.pop(index)
                if self._may_reuse(server, connection, rested=True):
                    return connection
                connection.close()
        return None

    def _may_reuse(self, server: object, connection: Backend, *, rested: bool) -> bool:
        stopped = server in self._no_reuse and self._no_reuse[server][0] > trio.current_time()
        return not stopped and connection.reusable(rested=rested)

    def _stop_reuse(self, server: object) -> None:
        now = trio.current_time()
        self._no_reuse = {
            other: stop for other, stop in self._no_reuse.items() if now < stop[0] + NO_REUSE_S[-1]
        }
        until, times = self._no_reuse.get(server, _NEVER)
        if until <= now:
            times = min(times + 1, len(NO_REUSE_S) - 1)
            self._no_reuse[server] = (now + NO_REUSE_S[times], times)


@lru_cache(maxsize=64)
def _place(text: str) -> tuple[httpx.URL, str, str]:
    url = parse_url(text)
    return url, url.scheme, url.netloc.decode()


def _root_cause(error: BaseException) -> str:
    """The innermost error says the most: the outer ones often have no message."""
    message = type(error).__name__
    inner: BaseException | None = error
    while inner is not None and not isinstance(inner, trio.Cancelled):
        if isinstance(inner, ssl.SSLCertVerificationError) and inner.verify_code in _UNKNOWN_ISSUER:
            return (
                f"CERTIFICATE_VERIFY_FAILED ({inner.verify_message}). If you trust its issuer, "
                "set SSL_CERT_FILE to a file that holds the issuer's certificate"
            )
        message = (isinstance(inner, OSError) and inner.strerror) or str(inner) or message
        grouped = inner.exceptions[0] if isinstance(inner, ExceptionGroup) else None
        inner = grouped or inner.__cause__ or inner.__context__
    return message[:200]
