"""Keep-alive connections to one provider."""

import ssl
import urllib.request
from functools import cache
from importlib.metadata import version

import httpx

from querymill.stages.errors import ConfigError
from querymill.stages.fetch.providers.base import Reply, Request
from querymill.stages.http.body import ACCEPT_ENCODING, read_body
from querymill.stages.http.keepalive import DirectConnection

MAX_REPLY_BYTES = 32 * 2**20
KEEPALIVE_S = 4  # under the 5 s at which many servers hang up


@cache
def _ssl_context() -> ssl.SSLContext:
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise ConfigError(f"SSL_CERT_FILE or SSL_CERT_DIR cannot be read ({error}). Correct it.") from None


def _proxy_for(url: httpx.URL) -> str | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or url.host in ("127.0.0.1", "::1", "localhost"):
        return None
    if urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


class _ThroughHttpx:
    def __init__(self, transport: httpx.AsyncBaseTransport, *, ours: bool) -> None:
        self._transport = transport
        self._ours = ours

    async def exchange(self, request: Request, limit: int) -> Reply:
        outgoing = httpx.Request(request.method, request.url, headers=request.headers, content=request.body)
        response = await self._transport.handle_async_request(outgoing)
        return Reply(response.status_code, dict(response.headers.items()), await read_body(response, limit))

    async def aclose(self) -> None:
        if self._ours:
            await self._transport.aclose()


class Connections:
    """A stack of single connections.

    One httpx pool scans all its connections for every request, and collapses at about a hundred of them.
    No redirect is followed, so a key can only reach the host that it is meant for.
    """

    def __init__(self, base_url: str, transport: httpx.AsyncBaseTransport | None = None) -> None:
        url = httpx.URL(base_url)
        self._given = transport
        self._proxy = _proxy_for(url)
        self._tls = _ssl_context() if url.scheme == "https" and not transport else None
        self._headers = {
            "user-agent": f"querymill/{version('querymill')}",
            "accept-encoding": ACCEPT_ENCODING,
        }
        try:
            self._idle = [self._new()]
        except (ValueError, ImportError, httpx.InvalidURL):
            raise ConfigError(
                "The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY cannot be used. Give an http(s) URL, "
                "or install httpx[socks] for a SOCKS one."
            ) from None

    async def exchange(self, request: Request) -> Reply:
        """Raises `TooLarge` or an `httpx.HTTPError`. The caller sets the time limit."""
        request.headers = self._headers | {name.lower(): value for name, value in request.headers.items()}
        connection = self._idle.pop() if self._idle else self._new()
        reply = await connection.exchange(request, MAX_REPLY_BYTES)
        self._idle.append(connection)  # after a failure or a cancellation it has closed its socket
        return reply

    async def aclose(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()

    def _new(self) -> DirectConnection | _ThroughHttpx:
        if self._given:
            return _ThroughHttpx(self._given, ours=False)
        if not self._proxy:
            return DirectConnection(self._tls, KEEPALIVE_S)
        limits = httpx.Limits(max_connections=1, keepalive_expiry=KEEPALIVE_S)
        return _ThroughHttpx(
            httpx.AsyncHTTPTransport(_ssl_context(), limits=limits, proxy=self._proxy), ours=True
        )
