"""One HTTP/1.1 connection, straight on httpcore, which is the client inside httpx.

At a thousand requests a second, httpx's request and response objects and a pool of one connection cost a
third of the time. Proxies and given transports still go through httpx.
"""

import ssl
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import httpcore
import httpx

from querymill.stages.fetch.providers.base import Reply, Request
from querymill.stages.http.body import decoded, read_limited

_ERRORS = (
    httpcore.NetworkError,
    httpcore.ProtocolError,
    httpcore.TimeoutException,
    httpcore.UnsupportedProtocol,
)


@lru_cache(maxsize=64)
def _parse(url: str) -> tuple[httpcore.URL, bytes]:
    parsed = httpx.URL(url)
    target = httpcore.URL(
        scheme=parsed.raw_scheme, host=parsed.raw_host, port=parsed.port, target=parsed.raw_path
    )
    return target, parsed.netloc


class DirectConnection:
    def __init__(self, tls: ssl.SSLContext | None, keepalive_s: float) -> None:
        self._tls = tls
        self._keepalive_s = keepalive_s
        self._connection: httpcore.AsyncHTTPConnection | None = None

    async def exchange(self, request: Request, limit: int) -> Reply:
        """Raises what httpx would. After an error or a cancellation, httpcore has closed the socket."""
        url, host = _parse(request.url)
        headers = [
            (b"host", host),
            *((name.encode(), value.encode()) for name, value in request.headers.items()),
        ]
        if request.body or request.method != "GET":
            headers.append((b"content-length", b"%d" % len(request.body or b"")))
        connection = self._connection
        if (
            not connection
            or not connection.is_idle()
            or connection.has_expired()
            or not connection.can_handle_request(url.origin)
        ):
            await self.aclose()
            connection = self._connection = httpcore.AsyncHTTPConnection(
                url.origin, self._tls, self._keepalive_s, network_backend=_Backend()
            )
        try:
            response = await connection.handle_async_request(
                httpcore.Request(request.method, url, headers=headers, content=request.body)
            )
            body = await read_limited(response.stream, limit)
        except _ERRORS as error:
            raise getattr(httpx, type(error).__name__)(str(error)) from error
        received: dict[str, str] = {}
        for raw_name, raw_value in response.headers:
            name, value = raw_name.decode().lower(), raw_value.decode(errors="replace")
            received[name] = f"{received[name]}, {value}" if name in received else value
        return Reply(response.status, received, decoded(body, received.get("content-encoding", ""), limit))

    async def aclose(self) -> None:
        if self._connection:
            await self._connection.aclose()


class _Backend(httpcore.AsyncNetworkBackend):
    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore.AsyncNetworkStream:
        return _OneWrite(
            await httpcore.TrioBackend().connect_tcp(host, port, timeout, local_address, socket_options)
        )


class _OneWrite(httpcore.AsyncNetworkStream):
    """Sends a request's head and body together, when its reply is first asked for."""

    def __init__(self, stream: httpcore.AsyncNetworkStream) -> None:
        self._stream = stream
        self._unsent = b""

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._unsent += buffer

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if self._unsent:
            request, self._unsent = self._unsent, b""
            await self._stream.write(request, timeout)
        return await self._stream.read(max_bytes, timeout)

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.AsyncNetworkStream:
        return _OneWrite(await self._stream.start_tls(ssl_context, server_hostname, timeout))

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)
