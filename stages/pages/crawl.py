"""Polite direct fetching: pacing for each host, robots.txt and redirects.

`Crawl` makes no request itself. It hands each one (a `Hop`) to a `Downloader`, here or on a Dask worker.
"""

import math
import re
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from typing import Protocol, TypeAlias
from urllib.parse import urljoin

import trio
from msgspec.structs import replace
from protego import Protego

from querymill.stages.pages.content import Document, Redirect, unreadable
from querymill.stages.pages.download import Hop, HopResult
from querymill.stages.pages.settings import PageSettings
from querymill.stages.records import Deferral, Failure, FailureKind
from querymill.stages.urls import canonical, origin_of

Waiting: TypeAlias = Callable[[], AbstractContextManager[None]]  # entered while a read only waits


def host_of(canonical_url: str) -> str:
    """What is paced as one: the name without "www.", and the port where it is not the usual one."""
    return origin_of(canonical_url).partition("://")[2].removeprefix("www.")


class TooLong(Exception):
    """The host asked to be left alone for longer than we wait."""


class _Host:
    def __init__(self, concurrency: int) -> None:
        self.line = trio.Lock()
        self.slots = trio.Semaphore(concurrency, max_value=concurrency)
        self.sent: trio.Event | None = None  # set once the latest request has left
        self.free_at = -math.inf
        self.paused_until = -math.inf
        self.inherited_at = -math.inf

    def matters(self, now: float, longest_gap: float) -> bool:
        """Whether forgetting this host could let a request go early."""
        busy = self.line.locked() or self.slots.value != self.slots.max_value
        return busy or max(self.free_at, self.paused_until, self.inherited_at + longest_gap) > now


class Visit:
    """Leave to send one request. The next starts `gap` after this one really went out."""

    def __init__(self, host: _Host, gap: float) -> None:
        self._host = host
        self._gap = gap
        self._sent = host.sent = trio.Event()
        self._landed = False

    @property
    def paused(self) -> bool:
        return self._host.paused_until > trio.current_time()

    def sent(self) -> None:
        if not self._sent.is_set():
            self._host.free_at = max(self._host.free_at, trio.current_time() + self._gap)
            self._sent.set()

    def landed(self) -> None:
        if not self._landed:
            self._landed = True
            self.sent()
            self._host.slots.release()


class Hosts:
    """Keeps the requests to each host apart, and few at a time."""

    def __init__(self, concurrency: int, longest_pause: float) -> None:
        self.on_pause: Callable[[str, float], None] = lambda name, seconds: None
        self._concurrency = concurrency
        self._longest_pause = longest_pause
        self._hosts: dict[str, _Host] = {}
        self._sweep_at = 1024

    @asynccontextmanager
    async def visit(self, name: str, gap: float, waiting: Waiting = nullcontext) -> AsyncIterator[Visit]:
        """Wait for the host's next turn. Raises TooLong rather than sit out a long pause."""
        with waiting():
            visit = await self._wait(self._host(name), gap)
        try:
            yield visit
        finally:
            visit.landed()

    def pause(self, name: str, seconds: float) -> None:
        host = self._host(name)
        host.paused_until = max(host.paused_until, trio.current_time() + seconds)
        self.on_pause(name, seconds)

    def inherit(self, name: str, paused_for: float, gap: float) -> None:
        """Take a host over from another process, which may have sent it a request just now."""
        host, now = self._host(name), trio.current_time()
        host.inherited_at = now  # for a Crawl-delay, which is not known yet
        host.free_at = max(host.free_at, now + gap)
        host.paused_until = max(host.paused_until, now + paused_for)

    async def _wait(self, host: _Host, gap: float) -> Visit:
        async with host.line:
            await host.slots.acquire()
            try:
                if gap and host.sent is not None:
                    await host.sent.wait()
                host.free_at = max(host.free_at, host.inherited_at + gap)
                while (until := max(host.free_at, host.paused_until)) > trio.current_time():
                    if host.paused_until - trio.current_time() > self._longest_pause:
                        raise TooLong
                    await trio.sleep_until(until)
            except BaseException:
                host.slots.release()
                raise
            return Visit(host, gap)

    def _host(self, name: str) -> _Host:
        if name not in self._hosts:
            if len(self._hosts) >= self._sweep_at:
                now, gap = trio.current_time(), self._longest_pause
                self._hosts = {other: host for other, host in self._hosts.items() if host.matters(now, gap)}
                self._sweep_at = max(1024, 2 * len(self._hosts))
            self._hosts[name] = _Host(self._concurrency)
        return self._hosts[name]


_ROBOTS_KEPT_FOR = 24 * 3600.0
_ROBOTS_KEPT_BYTES = 8_000_000  # of their text, with `_ROBOTS_OVERHEAD` for each
_ROBOTS_OVERHEAD = 500
_DOWN_FOR = 60.0
_NO_RULES = Protego.parse("")
_AGENT_LINE = re.compile(r"\s*user[- ]?agent[\s:]+([^\s#]+)", re.IGNORECASE)
_US = "us"

Verdict: TypeAlias = Document | Failure | Deferral
Follow: TypeAlias = Callable[[Hop], Awaitable[Verdict | Hop]]


class Carrier(Protocol):
    async def get(self, hop: Hop, sent: Callable[[], None], landed: Callable[[], None]) -> HopResult: ...


class _Robots:
    """What is known of one origin's robots.txt."""

    def __init__(self) -> None:
        self.lock = trio.Lock()
        self.rules: Protego | Failure = _NO_RULES
        self.until = -math.inf
        self.size = _ROBOTS_OVERHEAD
        self.failures = 0


class Crawl:
    """Makes one attempt at a page, following its redirects.

    On a cluster each host belongs to one process's crawl, and `elsewhere` leads to its `follow`.
    """

    def __init__(
        self,
        settings: PageSettings,
        carrier: Carrier,
        aliases: Mapping[str, str] = {},
        trusted: Collection[str] = (),
        elsewhere: Follow | None = None,
    ) -> None:
        self.hosts = Hosts(settings.host_concurrency, settings.max_host_delay)
        self.slots = trio.CapacityLimiter(settings.concurrency)  # each is held through extraction
        self._settings = settings
        self._carrier = carrier
        self._elsewhere = elsewhere
        self._aliases = aliases
        self._trusted = trusted
        self._agent = _product(settings.user_agent.rpartition("compatible;")[2])
        self._robots: OrderedDict[str, _Robots] = OrderedDict()
        self._robots_size = 0

    async def read(self, url: str, forum: bool = False, waiting: Waiting = nullcontext) -> Verdict:
        hop = Hop(url, self._settings.timeout, self._settings.max_redirects, forum)
        return await self._finish(hop, waiting)

    async def follow(self, hop: Hop, waiting: Waiting = nullcontext) -> Verdict | Hop:
        """Carry an attempt on from this process, until it ends or its next hop is to another host."""
        host = host_of(hop.url)
        while host_of(hop.url) == host:
            gap = 0.0 if hop.robots else await self._admit(hop.url, waiting)
            if isinstance(gap, Failure | Deferral):
                return gap
            reply = await self._send(hop, gap, waiting)
            if not isinstance(reply, Redirect):
                return reply
            if (url := _target(hop.url, reply.url)) is None:
                return unreadable("a redirect to something other than an http(s) URL")
            if not hop.redirects:
                return unreadable(f"more than {self._settings.max_redirects} redirects")
            hop = replace(
                hop, url=url, timeout=max(hop.timeout - reply.seconds, 0), redirects=hop.redirects - 1
            )
        return hop

    async def _finish(self, step: Verdict | Hop, waiting: Waiting) -> Verdict:
        while isinstance(step, Hop):
            if self._elsewhere and origin_of(step.url) not in self._trusted:
                with waiting():
                    step = await self._elsewhere(step)
            else:
                step = await self.follow(step, waiting)
        return step

    async def _send(self, hop: Hop, gap: float, waiting: Waiting) -> HopResult:
        if (origin := origin_of(hop.url)) in self._trusted:
            hop = replace(hop, trusted=True, via=self._aliases.get(origin))
            async with self.slots:
                return await self._carrier.get(hop, lambda: None, lambda: None)
        host = host_of(hop.url)
        try:
            while True:
                async with self.hosts.visit(host, gap, waiting) as visit, self.slots:
                    if visit.paused:  # while it waited for a slot
                        continue
                    reply = await self._carrier.get(hop, visit.sent, visit.landed)
                    if isinstance(reply, Failure) and reply.kind in ("rate_limited", "overloaded"):
                        usual = min(5 * self._settings.cooldown, self._settings.max_host_delay)
                        unstated = usual if reply.kind == "rate_limited" else 0
                        self.hosts.pause(host, reply.retry_after or unstated)
                    return reply
        except TooLong:
            kind: FailureKind = "rate_limited" if hop.robots else "unreadable"  # which would mean no rules
            return Failure(kind, "the host's Retry-After is longer than max_host_delay")

    async def _admit(self, url: str, waiting: Waiting) -> float | Failure | Deferral:
        """The gap to keep after this request, or why it may not be sent."""
        rules = await self._rules(origin_of(url), waiting)
        if isinstance(rules, Failure | Deferral):
            return rules
        if not rules.can_fetch(url, _US):
            return unreadable("disallowed by robots.txt")
        asked = rules.crawl_delay(_US) or 0.0
        if asked > self._settings.max_host_delay:
            return unreadable(f"robots.txt asks for {asked:g} s between requests, more than max_host_delay")
        return max(self._settings.host_delay, asked)

    async def _rules(self, origin: str, waiting: Waiting) -> Protego | Failure | Deferral:
        if (known := self._robots.get(origin)) is None:
            known = self._robots[origin] = _Robots()
            self._robots_size += known.size
        self._robots.move_to_end(origin)
        if trio.current_time() < known.until:
            return known.rules
        with waiting():
            await known.lock.acquire()
        try:
            if trio.current_time() >= known.until:
                timeout, redirects = self._settings.timeout, self._settings.max_redirects
                hop = Hop(f"{origin}/robots.txt", timeout, redirects, robots=True)
                reply = await self._finish(await self.follow(hop, waiting), waiting)
                if isinstance(reply, Deferral):
                    return reply
                await self._learn(origin, known, reply)
        finally:
            known.lock.release()
        return known.rules

    async def _learn(self, origin: str, known: _Robots, reply: Document | Failure) -> None:
        """As in RFC 9309: a missing file allows everything, and one that cannot be reached nothing."""
        keep, size = _ROBOTS_KEPT_FOR, _ROBOTS_OVERHEAD
        if isinstance(reply, Document):
            size += len(reply.text)
            if size > 20_000:  # parsing would hold up the pacing of everything else
                known.rules = await trio.to_thread.run_sync(_parse, reply.text, self._agent)
            else:
                known.rules = _parse(reply.text, self._agent)
            known.failures = 0
        elif reply.kind == "unreadable":
            known.rules, known.failures = _NO_RULES, 0
        elif reply.kind == "refused":
            known.rules, keep = reply, _DOWN_FOR
        else:
            # The first failures are forgotten in time for a second attempt.
            known.failures += 1
            keep = _DOWN_FOR if known.failures > 2 else self._settings.cooldown / 2
            known.rules = Failure(reply.kind, f"{reply.message} (asking for robots.txt)")
        known.until = trio.current_time() + keep
        if self._robots.get(origin) is known:
            self._robots_size += size - known.size
            known.size = size
        while self._robots_size > _ROBOTS_KEPT_BYTES:
            self._robots_size -= self._robots.popitem(last=False)[1].size


def _product(user_agent: str) -> str:
    return re.split(r"[\s/;()]", user_agent.strip())[0].replace("*", "").lower()


def _parse(robots: str, product: str) -> Protego:
    """Rename each group `_US` or "other" first, since Protego would take "query" for "querymill"."""
    lines = robots.splitlines()
    for number, line in enumerate(lines):
        if (named := _AGENT_LINE.match(line)) and named[1] != "*":
            lines[number] = f"User-agent: {_US if _product(named[1]) == product else 'other'}"
    return Protego.parse("\n".join(lines))


def _target(base: str, location: str) -> str | None:
    """Where a redirect leads. Its query stays as it is, or a site that adds a tracking field would loop."""
    try:
        joined = urljoin(base, location.strip()).partition("#")[0]
    except ValueError:
        return None
    if (found := canonical(joined)) is None:
        return None
    return found[0].partition("?")[0] + "".join(joined.partition("?")[1:])
