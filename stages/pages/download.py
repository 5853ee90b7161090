"""One guarded HTTP request, and the extraction of its body."""

import math
import tempfile
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import closing, suppress
from typing import TypeAlias

import trio
from msgspec import Struct

from querymill.stages.errors import ConfigError, StorageError, write_error
from querymill.stages.http.backends import Route, parse_url, proxy_for
from querymill.stages.http.connections import Connections
from querymill.stages.http.messages import NoReply, Reply, Request, read_body, retry_after
from querymill.stages.pages import guard
from querymill.stages.pages.content import Document, Redirect, unreadable
from querymill.stages.pages.guard import Resolver
from querymill.stages.pages.pool import Pool
from querymill.stages.pages.settings import PageSettings
from querymill.stages.pages.worker import ExtractRequest
from querymill.stages.records import Deferral, Failure, FailureKind

HopResult: TypeAlias = Document | Failure | Redirect | Deferral

_ACCEPT = "text/html,application/xhtml+xml,text/markdown;q=0.9,application/pdf;q=0.9,text/*;q=0.8,*/*;q=0.1"
_UNREADABLE = ("image/", "audio/", "video/", "font/", "application/zip", "application/gzip")
_REDIRECTS = (301, 302, 303, 307, 308)
_BUSY: dict[int, FailureKind] = {408: "timeout", 429: "rate_limited", 503: "overloaded"}
_ROBOTS_BYTES = 512 * 1024  # RFC 9309 lets a crawler ignore the rest
_CONNECT_TIMEOUT = 10.0
_ADDRESSES_TRIED = 3
_IDLE_CONNECTIONS = 64
_OFFLINE = Deferral("outage", "The network is down: sites that had answered can no longer be reached.")
IN_MEMORY = 256 * 1024
_HOSTS_CHECKED = 3
_CHECK_TIMEOUT = 5.0


class Hop(Struct, frozen=True, tag=True, omit_defaults=True):
    """One request, with the time and the redirects that its attempt has left."""

    url: str
    timeout: float
    redirects: int
    forum: bool = False
    robots: bool = False  # return the body as it is
    trusted: bool = False
    via: str | None = None  # the origin that serves this URL's origin


class SpooledBody:
    """A body as it was sent, held until it can be extracted. A large one waits on disk."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY, prefix="querymill-")  # noqa: SIM115

    async def fill(self, stream: AsyncIterable[bytes]) -> None:
        async for chunk in stream:
            if self._file.tell() + len(chunk) > self._limit:
                raise NoReply("too_large", "")
            try:
                self._file.write(chunk)
                self._file.flush()
            except OSError as error:  # which must not pass for the connection's
                raise write_error(tempfile.gettempdir(), error) from None

    async def read(self, content_encoding: str) -> bytes:
        async def whole() -> AsyncIterator[bytes]:
            yield self._file.read()

        self._file.seek(0)
        return await read_body(whole(), content_encoding, self._limit)

    def close(self) -> None:
        with suppress(OSError):  # `fill` has told of it
            self._file.close()


class Connectivity:
    """Tells whether this machine has lost its network, in which case a failure says nothing of its page.

    It remembers the last hosts that answered. The network is down if none of them can be reached now.
    """

    def __init__(self, patience: float) -> None:
        self._patience = patience  # for other pages' answers, which spare those hosts a connection
        self._recent_hosts: dict[tuple[str, int], str] = {}  # with the address that the guard let through
        self._asking = trio.Lock()
        self._known_at, self._down = -math.inf, False

    def answered(self, host: str, port: int, address: str) -> None:
        self._recent_hosts.pop((host, port), None)
        self._recent_hosts[host, port] = address
        if len(self._recent_hosts) > _HOSTS_CHECKED:
            del self._recent_hosts[next(iter(self._recent_hosts))]
        self._known_at, self._down = trio.current_time(), False

    async def is_down(self) -> bool:
        """Judge a failure of this moment, on later evidence only. With no host to check, it is the page's."""
        failed_at = trio.current_time()
        if not self._recent_hosts:
            return False
        await trio.sleep(self._patience)
        async with self._asking:
            if self._known_at <= failed_at:
                asked_at = trio.current_time()
                down = not await self._reach_any()
                if self._known_at <= asked_at:
                    self._known_at, self._down = asked_at, down
            return self._down

    async def _reach_any(self) -> bool:
        for (host, port), address in list(self._recent_hosts.items()):
            with suppress(OSError), trio.move_on_after(_CHECK_TIMEOUT):
                if await Resolver().addresses(host):  # a new one, which remembers nothing
                    (await trio.open_tcp_stream(address, port)).socket.close()
                    return True
        return False


class Downloader:
    """Makes requests from this machine."""

    def __init__(self, settings: PageSettings, workers: int) -> None:
        self.has_room: Callable[[], Awaitable[None]] = trio.lowlevel.checkpoint_if_cancelled  # for more text
        self._settings = settings
        self._pool = Pool(workers)
        self._unpacked = trio.CapacityLimiter(workers + 1)  # whole bodies in memory
        self._resolver = guard.Resolver()
        self._connectivity = Connectivity(settings.cooldown)
        self._connections = Connections(most_idle=_IDLE_CONNECTIONS)

    @property
    def behind(self) -> bool:
        """Whether bodies are queued for extraction."""
        return not self._unpacked.available_tokens

    async def get(self, hop: Hop, sent: Callable[[], None], landed: Callable[[], None]) -> HopResult:
        """Call `sent` as the request leaves and `landed` once the host has done its part."""
        started = trio.current_time()
        try:
            with closing(SpooledBody(self._settings.max_bytes)) as body:
                try:
                    reply = await self._download(hop, sent, started + hop.timeout, body)
                finally:
                    landed()
                seconds = trio.current_time() - started
                if isinstance(reply, Failure):
                    return reply
                result = _judge_head(reply) or await self._read(hop, reply, body)
        except NoReply as error:
            doubtful = error.fault in ("unreachable", "broken", "timeout") and not hop.trusted
            return _OFFLINE if doubtful and await self._connectivity.is_down() else self._failure(hop, error)
        except StorageError as error:
            return Deferral("outage", str(error))
        except ConfigError as error:
            return unreadable(str(error))
        return Redirect(result.url, seconds) if isinstance(result, Redirect) else result

    async def aclose(self) -> None:
        await self._connections.aclose()
        await self._pool.aclose()

    async def _download(
        self, hop: Hop, sent: Callable[[], None], deadline: float, body: SpooledBody
    ) -> Reply | Failure:
        url = parse_url(hop.url)
        target = str(parse_url(hop.via).copy_with(raw_path=url.raw_path)) if hop.via else hop.url
        routes: list[Route] | Failure = []
        with trio.move_on_at(deadline):
            routes = await self._routes(hop, parse_url(target).raw_host.decode())
        if isinstance(routes, Failure):
            return routes
        request = Request("GET", target, {"user-agent": self._settings.user_agent, "accept": _ACCEPT})
        while routes and (left := deadline - trio.current_time()) > 0:
            try:
                reply = await self._connections.exchange(
                    request,
                    left,
                    route=routes[0],
                    connect_timeout=_CONNECT_TIMEOUT / (_ADDRESSES_TRIED if routes[1:] else 1),
                    on_sent=sent,
                    wants_body=lambda head: not _judge_head(head),
                    raw_body_to=body.fill,
                )
            except NoReply as error:
                if error.fault == "unreachable" and routes[1:]:
                    del routes[0]
                elif error.fault != "stale":  # after which the same route gets a fresh connection
                    raise
            else:
                if (address := routes[0].address) and not hop.trusted:
                    port = url.port or (443 if url.scheme == "https" else 80)
                    self._connectivity.answered(url.raw_host.decode(), port, address)
                return reply
        raise NoReply("timeout", "")

    async def _routes(self, hop: Hop, host: str) -> list[Route] | Failure:
        guarded = not (hop.trusted or self._settings.allow_private)
        if self._settings.use_proxy and (proxy := _proxy(hop)):
            private = guarded and await self._resolver.looks_private(host)
            return guard.refusal(host) if private else [Route(proxy)]
        if not (addresses := await self._resolver.addresses(host)):
            raise NoReply("unreachable", f"{host} does not resolve")
        if guarded and not all(map(guard.is_public, addresses)):
            return guard.refusal(host)
        # The request goes to the very address that was checked, so a second answer from DNS changes nothing.
        return [Route(address=address) for address in _spread(addresses)]

    async def _read(self, hop: Hop, reply: Reply, body: SpooledBody) -> HopResult:
        encoding = reply.headers.get("content-encoding", "")
        if hop.robots:
            rules = (await body.read(encoding))[:_ROBOTS_BYTES]
            return Document(rules.decode("utf-8-sig", "replace"), "text/plain")
        content_type = reply.headers.get("content-type", "")[:200]
        least, timeout = self._settings.min_length, self._settings.extract_timeout
        async with self._unpacked:
            await self.has_room()
            request = ExtractRequest(
                await body.read(encoding), content_type, hop.url, least, hop.forum, timeout
            )
            return await self._pool.extract(request)

    def _failure(self, hop: Hop, error: NoReply) -> Failure:
        match error.fault:
            case "unsendable":
                return unreadable(f"not a URL that can be fetched: {error}")
            case "timeout":
                return Failure("timeout", f"no complete answer within {self._settings.timeout:g} s")
            case "too_large":
                return unreadable(f"larger than max_bytes ({self._settings.max_bytes:,})")
            case "cut_short":
                return Failure("network", str(error))
            case "undecodable":
                return unreadable(f"an unreadable body: {error}")
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return unreadable(f"an untrusted certificate: {error}")
        unused = not self._settings.use_proxy and _proxy(hop)
        hint = " (the environment's proxy is used only with use_proxy = true under [pages])" if unused else ""
        return Failure("network", f"connection failed: {error}{hint}")


def _judge_head(reply: Reply) -> Failure | Redirect | None:
    """What the status and headers settle, so that the body need not be read."""
    status, headers = reply.status, reply.headers
    if status in _REDIRECTS and "location" in headers:
        return Redirect(headers["location"])
    if status >= 300:
        check = ", a captcha or bot check" if headers.get("cf-mitigated") == "challenge" else ""
        if not check and (status in _BUSY or status >= 500):
            return Failure(_BUSY.get(status, "server"), f"HTTP {status}", retry_after(headers, time.time()))
        return unreadable(f"HTTP {status}{check}")
    content_type = headers.get("content-type", "")[:200]
    if content_type.lower().startswith(_UNREADABLE):
        return unreadable(f"not text, HTML or PDF ({content_type.partition(';')[0]})")
    return None


def _proxy(hop: Hop) -> str | None:
    return None if hop.trusted else proxy_for(parse_url(hop.url))


def _spread(addresses: list[str]) -> list[str]:
    """The addresses worth trying. The second is of the other IP version, in case one has no route."""
    first = addresses[0]
    other = [address for address in addresses if (":" in address) != (":" in first)]
    return list(dict.fromkeys([first, *other[:1], *addresses]))[:_ADDRESSES_TRIED]
