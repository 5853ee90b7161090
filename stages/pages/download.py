"""One guarded HTTP request, and the extraction of its body. This is the work that a cluster takes over."""

import ssl
import time
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from typing import NamedTuple, TypeAlias

import httpx
import trio
from msgspec import Struct

from querymill.stages.http.body import ACCEPT_ENCODING, TooLarge, read_body
from querymill.stages.http.causes import root_cause
from querymill.stages.pages import guard
from querymill.stages.pages.content import Document, Miss, Redirect
from querymill.stages.pages.pool import Pool
from querymill.stages.pages.settings import PageSettings
from querymill.stages.pages.worker import Chore
from querymill.stages.records import Deferral

Reply: TypeAlias = Document | Miss | Redirect | Deferral

_ACCEPT = "text/html,application/xhtml+xml,text/markdown;q=0.9,application/pdf;q=0.9,text/*;q=0.8,*/*;q=0.1"
_UNREADABLE = ("image/", "audio/", "video/", "font/", "application/zip", "application/gzip")
_REDIRECTS = (301, 302, 303, 307, 308)
_ROBOTS_BYTES = 512 * 1024  # RFC 9309 lets a crawler ignore the rest
_CONNECT_TIMEOUT = 10.0
_ADDRESSES_TRIED = 3
_IDLE_CONNECTIONS = 64


class Hop(Struct, frozen=True):
    """One request. A redirect leads to another."""

    url: str
    timeout: float
    robots: bool = False  # return the body as it is
    trusted: bool = False
    via: str | None = None  # the origin that serves this URL's origin
    forum: bool = False
    gap: float = 0.0  # to keep before the host's next request


class _Body(NamedTuple):
    data: bytes
    content_type: str
    seconds: float


class Downloader:
    """Carries out hops on this machine."""

    def __init__(self, settings: PageSettings, workers: int) -> None:
        self._settings = settings
        self._pool = Pool(workers)
        self._resolver = guard.Resolver()
        self._slots = trio.Semaphore(settings.concurrency)
        self._proxies = urllib.request.getproxies()
        # One connection each, since a shared pool slows down as it grows. The oldest come first.
        self._idle: dict[httpx.AsyncHTTPTransport, tuple[str, str]] = {}

    async def get(self, hop: Hop, sent: Callable[[], None], landed: Callable[[], None]) -> Reply:
        """Call `sent` as the request leaves and `landed` once the host has done its part."""
        # The slot is held through extraction, which bounds the bodies in memory.
        async with self._slots:
            body = await self._download(hop, sent)
            landed()
            if not isinstance(body, _Body):
                return body
            if hop.robots:
                return Document(body.data[:_ROBOTS_BYTES].decode("utf-8-sig", "replace"), "text/plain")
            least, timeout = self._settings.min_length, self._settings.extract_timeout
            job = Chore(body.data, body.content_type, hop.url, least, hop.forum, timeout)
            reply = await self._pool.extract(job)
            return Redirect(reply.url, body.seconds) if isinstance(reply, Redirect) else reply

    async def aclose(self) -> None:
        await self._pool.aclose()
        with trio.CancelScope(shield=True):
            while self._idle:
                await self._idle.popitem()[0].aclose()

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return httpx.create_ssl_context()

    async def _download(self, hop: Hop, sent: Callable[[], None]) -> _Body | Miss | Redirect:
        try:
            with trio.fail_after(hop.timeout):
                return await self._route(hop, sent)
        except trio.TooSlowError:
            return Miss(f"no complete answer within {self._settings.timeout:g} s", "busy")
        except TooLarge:
            return Miss(f"larger than max_bytes ({self._settings.max_bytes:,})")
        except httpx.DecodingError as error:
            return Miss(f"an unreadable body: {error}")
        except (httpx.InvalidURL, UnicodeError) as error:
            return Miss(f"not a URL that can be fetched: {error}")
        except (httpx.TransportError, OSError) as error:
            detail = root_cause(error)
            if "CERTIFICATE_VERIFY_FAILED" in detail:
                return Miss(f"an untrusted certificate: {detail}")
            return Miss(f"connection failed: {detail}{self._proxy_hint(hop)}", "retry")

    async def _route(self, hop: Hop, sent: Callable[[], None]) -> _Body | Miss | Redirect:
        url = httpx.URL(hop.url)
        if hop.via:
            url = httpx.URL(hop.via).copy_with(raw_path=url.raw_path)
        host = url.raw_host.decode()
        guarded = not (hop.trusted or self._settings.allow_private)
        if self._settings.use_proxy and (proxy := self._proxy(hop)):
            if guarded and await self._resolver.looks_private(host):
                return guard.refusal(host)
            return await self._exchange(hop, url, sent, proxy=proxy)
        addresses = await self._resolver.addresses(host)
        if not addresses:
            return Miss(f"connection failed: {host} does not resolve{self._proxy_hint(hop)}", "retry")
        if guarded and not all(map(guard.is_public, addresses)):
            return guard.refusal(host)
        # The request goes to the very address that was checked, so a second answer from DNS changes nothing.
        *others, last = _spread(addresses)
        for address in others:
            with suppress(httpx.ConnectError, httpx.ConnectTimeout):
                return await self._exchange(hop, url, sent, address=address, patience=_CONNECT_TIMEOUT / 3)
        return await self._exchange(hop, url, sent, address=last)

    async def _exchange(
        self,
        hop: Hop,
        url: httpx.URL,
        sent: Callable[[], None],
        *,
        address: str = "",
        proxy: str | None = None,
        patience: float = _CONNECT_TIMEOUT,
    ) -> _Body | Miss | Redirect:
        async def trace(event: str, _: object) -> None:
            if event.endswith("send_request_headers.complete"):
                sent()

        headers = {
            "Host": url.netloc.decode(),
            "User-Agent": self._settings.user_agent,
            "Accept": _ACCEPT,
            "Accept-Encoding": ACCEPT_ENCODING,
        }
        extensions = {"timeout": {"connect": patience}, "trace": trace}
        if not proxy:
            extensions["sni_hostname"] = url.raw_host.decode()
        target = url if proxy or address.encode() == url.raw_host else url.copy_with(host=address)
        request = httpx.Request("GET", target, headers=headers, extensions=extensions)
        key = (f"{url.scheme}://{headers['Host']}", address)
        transport = next((idle for idle, owner in self._idle.items() if owner == key), None)
        if transport is None:
            try:
                transport = httpx.AsyncHTTPTransport(verify=self._tls, proxy=proxy)
            except (ValueError, ImportError, httpx.InvalidURL):
                return Miss("the proxy in the environment is not an http:// or https:// address")
        self._idle.pop(transport, None)
        started = trio.current_time()
        try:
            response = await transport.handle_async_request(request)
            response.request = request
            try:
                return await self._read(response, started)
            finally:
                await response.aclose()
        finally:
            self._idle[transport] = key
            if len(self._idle) > _IDLE_CONNECTIONS:
                del self._idle[oldest := next(iter(self._idle))]
                with trio.CancelScope(shield=True):
                    await oldest.aclose()

    async def _read(self, response: httpx.Response, started: float) -> _Body | Miss | Redirect:
        status, headers = response.status_code, response.headers
        if status in _REDIRECTS and "location" in headers:
            return Redirect(headers["location"], trio.current_time() - started)
        if status >= 300:
            check = ", a captcha or bot check" if headers.get("cf-mitigated") == "challenge" else ""
            if not check and (status in (408, 429) or status >= 500):
                return Miss(f"HTTP {status}", "busy", status, _seconds(headers.get("retry-after", "")))
            return Miss(f"HTTP {status}{check}", status=status)
        content_type = headers.get("content-type", "")[:200]
        if content_type.lower().startswith(_UNREADABLE):
            return Miss(f"not text, HTML or PDF ({content_type.partition(';')[0]})")
        data = await read_body(response, self._settings.max_bytes)
        return _Body(data, content_type, trio.current_time() - started)

    def _proxy(self, hop: Hop) -> str | None:
        scheme, _, authority = hop.url.split("/")[:3]
        proxy = self._proxies.get(scheme[:-1]) or self._proxies.get("all")
        if not proxy or hop.trusted or urllib.request.proxy_bypass(authority):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    def _proxy_hint(self, hop: Hop) -> str:
        unused = not self._settings.use_proxy and self._proxy(hop)
        return " (the environment's proxy is used only with use_proxy = true under [pages])" if unused else ""


def _spread(addresses: list[str]) -> list[str]:
    """The addresses worth trying. The second is of the other IP version, in case one has no route."""
    first = addresses[0]
    other = [address for address in addresses if (":" in address) != (":" in first)]
    return list(dict.fromkeys([first, *other[:1], *addresses]))[:_ADDRESSES_TRIED]


def _seconds(retry_after: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(retry_after):
            return max(0.0, mktime_tz(date) - time.time())
        return float(max(0, int(retry_after)))
    return None
