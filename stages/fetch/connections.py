"""Keep-alive connections to one provider."""

import ssl
import urllib.request
from functools import cache, lru_cache
from importlib.metadata import version

import httpx

from querymill.stages.errors import ConfigError
from querymill.stages.fetch.body import ACCEPT_ENCODING, read_body
from querymill.stages.fetch.providers.base import Reply, Request

MAX_REPLY_BYTES = 32 * 2**20
_ONE = httpx.Limits(max_connections=1, keepalive_expiry=4)  # under the 5 s at which many servers hang up
_parse_url = lru_cache(maxsize=64)(httpx.URL)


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


class Connections:
    """A stack of one-connection transports.

    One httpx pool scans all its connections for every request, and collapses at about a hundred of them.
    Going without the client saves a third of the time of a request. It follows no redirect, so a key can
    only reach the host that it is meant for.
    """

    def __init__(self, base_url: str, transport: httpx.AsyncBaseTransport | None = None) -> None:
        self._given = transport
        self._proxy = _proxy_for(httpx.URL(base_url))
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
        headers = self._headers | {name.lower(): value for name, value in request.headers.items()}
        url = _parse_url(request.url) if request.body else httpx.URL(request.url)
        outgoing = httpx.Request(request.method, url, headers=headers, content=request.body)
        transport = self._idle.pop() if self._idle else self._new()
        response = await transport.handle_async_request(outgoing)
        body = await read_body(response, MAX_REPLY_BYTES)
        self._idle.append(transport)  # after a failure or a cancellation it has closed its connection
        return Reply(response.status_code, dict(response.headers.items()), body)

    async def aclose(self) -> None:
        while self._idle and not self._given:
            await self._idle.pop().aclose()

    def _new(self) -> httpx.AsyncBaseTransport:
        return self._given or httpx.AsyncHTTPTransport(verify=_ssl_context(), limits=_ONE, proxy=self._proxy)
