"""How a request reaches a server: the environment's proxy, the trusted certificates, and what carries it.

That is a connection of httpcore's or the caller's own httpx transport, unless it is `plain.py`.
"""

import os
import ssl
import urllib.request
from collections.abc import AsyncIterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

import httpcore
import httpx
import trio

from querymill.stages.errors import ConfigError
from querymill.stages.http.messages import NoReply, Reply, Request, Transit

KEEPALIVE_S = 4  # under the 5 s at which many servers hang up
NEVER_OPENED = (
    httpx.ConnectError,
    httpx.ConnectTimeout,
    httpx.PoolTimeout,
    httpx.ProxyError,
    httpx.UnsupportedProtocol,
)
UNSENDABLE = (httpcore.LocalProtocolError, httpx.LocalProtocolError, httpx.InvalidURL, ValueError)
BROKEN = (
    *(OSError, trio.BrokenResourceError, trio.ClosedResourceError, httpx.HTTPError),
    *(httpcore.ProtocolError, httpcore.ProxyError, httpcore.UnsupportedProtocol),
)


class Route(NamedTuple):
    proxy: str | None = None
    address: str | None = None  # dialled in place of the URL's host, which is then never looked up


@lru_cache(maxsize=64)
def parse_url(url: str) -> httpx.URL:
    try:
        return httpx.URL(url)
    except (httpx.InvalidURL, UnicodeError) as error:
        raise NoReply("unsendable", str(error)) from None


def proxy_for(url: httpx.URL) -> str | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def tls_context() -> ssl.SSLContext:
    return _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _tls_context(*_read_by_httpx: str | None) -> ssl.SSLContext:
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise ConfigError(f"SSL_CERT_FILE or SSL_CERT_DIR cannot be read ({error}). Correct it.") from None


class Connection:
    """Opens with its first request."""

    def __init__(self, url: httpx.URL, route: Route) -> None:
        self._wire = _Wire(route.address)
        tls = tls_context() if url.scheme == "https" else None
        options: dict[str, Any] = {
            "ssl_context": tls,
            "keepalive_expiry": KEEPALIVE_S,
            "network_backend": self._wire,
        }
        origin = httpcore.Origin(url.raw_scheme, url.raw_host, url.port or (443 if tls else 80))
        self._http: httpcore.AsyncConnectionInterface = (
            _proxy(route.proxy, options).create_connection(origin)
            if route.proxy
            else httpcore.AsyncHTTPConnection(origin, **options)
        )

    async def send(self, request: Request, transit: Transit) -> tuple[Reply, Any]:
        """Return the reply's head, and its body as a stream to read and close."""

        async def body() -> AsyncIterator[bytes]:
            # httpcore asks for this once TCP, the proxy's tunnel and TLS all stand.
            self._wire.transit, transit.sent = transit, True
            transit.on_sent()
            if request.body:
                yield request.body

        headers = [(name.encode(), value.encode()) for name, value in request.headers.items()]
        if request.body or request.method != "GET":
            headers.append((b"content-length", b"%d" % len(request.body or b"")))
        response = await self._http.handle_async_request(
            httpcore.Request(request.method, _target(request.url), headers=headers, content=body())
        )
        received: dict[str, str] = {}
        for raw_name, raw_value in response.headers:
            name, value = raw_name.decode().lower(), raw_value.decode(errors="replace")
            received[name] = f"{received[name]}, {value}" if name in received else value
        return Reply(response.status, received, b""), response.stream

    def reusable(self, *, rested: bool) -> bool:
        return self._http.is_idle() and not self._http.has_expired()

    def close(self) -> None:
        self._wire.close()


class GivenTransport:
    """The same calls on the caller's transport, which keeps and closes its own connections."""

    def __init__(self, transport: httpx.AsyncBaseTransport) -> None:
        self._transport = transport

    async def send(self, request: Request, transit: Transit) -> tuple[Reply, Any]:
        async def trace(event: str, details: dict[str, Any]) -> None:
            if event.endswith("connect_tcp.started"):
                transit.sent = False
            elif event.endswith("send_request_headers.started"):
                transit.sent = details["request"].method != b"CONNECT"

        transit.sent = True  # unless the transport tells otherwise
        transit.on_sent()
        response = await self._transport.handle_async_request(
            httpx.Request(
                request.method,
                parse_url(request.url),
                headers=request.headers,
                content=request.body,
                extensions={"trace": trace},
            )
        )
        return Reply(response.status_code, dict(response.headers.items()), b""), response.stream

    def reusable(self, *, rested: bool) -> bool:
        return False

    def close(self) -> None:
        pass


@lru_cache(maxsize=64)
def _target(text: str) -> httpcore.URL:
    url = parse_url(text)
    return httpcore.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)


def _proxy(address: str, options: dict[str, Any]) -> httpcore.AsyncConnectionPool:
    try:
        proxy = httpx.Proxy(address)
        kind = httpcore.AsyncSOCKSProxy if proxy.url.scheme.startswith("socks") else httpcore.AsyncHTTPProxy
        return kind(proxy_url=str(proxy.url), proxy_auth=proxy.raw_auth, **options)
    except (ValueError, RuntimeError, httpx.InvalidURL):
        raise ConfigError(
            "The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY cannot be used. Give an http(s) URL, "
            "or install httpx[socks] for a SOCKS one."
        ) from None


class _Wire(httpcore.AsyncNetworkBackend, httpcore.AsyncNetworkStream):
    """One socket. It sends a request's head and body together, when the reply is first asked for."""

    def __init__(self, address: str | None) -> None:
        self.transit = Transit(lambda: None)
        self._address = address
        self._socket: trio.socket.SocketType | None = None
        self._stream: trio.abc.Stream
        self._unsent = b""

    async def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> "_Wire":
        self._stream = stream = await trio.open_tcp_stream(self._address or host, port)
        self._socket = stream.socket
        return self

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> "_Wire":
        self._stream = trio.SSLStream(
            self._stream, ssl_context, server_hostname=server_hostname, https_compatible=True
        )
        await self._stream.do_handshake()
        return self

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._unsent += buffer

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if self._unsent:
            request, self._unsent = self._unsent, b""
            await self._stream.send_all(request)
        if data := await self._stream.receive_some(max_bytes):
            self.transit.heard = True
        return bytes(data)

    def get_extra_info(self, info: str) -> Any:
        return self._socket.is_readable() if info == "is_readable" and self._socket else None

    def close(self) -> None:
        if self._socket:
            self._socket.close()

    async def aclose(self) -> None:
        self.close()
