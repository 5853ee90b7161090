"""Polite direct fetching: robots.txt, pacing and redirects. It needs only settings and a carrier of hops."""

import math
import re
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from typing import Protocol
from urllib.parse import urljoin

import trio
from msgspec.structs import replace
from protego import Protego

from querymill.stages.pages.content import Document, Redirect, unreadable
from querymill.stages.pages.download import Hop, HopResult
from querymill.stages.pages.hosts import Hosts, TooLong, Waiting, host_of, origin_of
from querymill.stages.pages.settings import PageSettings
from querymill.stages.records import Deferral, Failure
from querymill.stages.urls import canonical

_ROBOTS_KEPT_FOR = 24 * 3600.0
_ROBOTS_KEPT_BYTES = 8_000_000  # of their text, with `_ROBOTS_OVERHEAD` for each
_ROBOTS_OVERHEAD = 500
_DOWN_FOR = 60.0
_NO_RULES = Protego.parse("")
_AGENT_LINE = re.compile(r"\s*user[- ]?agent[\s:]+([^\s#]+)", re.IGNORECASE)
_US = "us"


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
    """Makes one attempt at a page, following its redirects."""

    def __init__(
        self,
        settings: PageSettings,
        carrier_for: Callable[[Hop], Carrier],
        aliases: Mapping[str, str],
        trusted: Collection[str],
    ) -> None:
        self._settings = settings
        self._carrier_for = carrier_for
        self._aliases = aliases
        self._trusted = trusted
        self._agent = _product(settings.user_agent.rpartition("compatible;")[2])
        self._hosts = Hosts(settings.host_concurrency, settings.max_host_delay)
        self._robots: OrderedDict[str, _Robots] = OrderedDict()
        self._robots_size = 0

    async def read(
        self, url: str, forum: bool = False, waiting: Waiting = nullcontext, *, robots: bool = False
    ) -> Document | Failure | Deferral:
        left = self._settings.timeout
        for _ in range(self._settings.max_redirects + 1):
            origin = origin_of(url)
            hop = Hop(url, max(left, 0), robots, origin in self._trusted, self._aliases.get(origin), forum)
            gap = 0.0 if robots else await self._admit(url, waiting)
            if isinstance(gap, Failure | Deferral):
                return gap
            reply = await self._send(replace(hop, gap=gap), waiting)
            if not isinstance(reply, Redirect):
                return reply
            left -= reply.seconds
            if (target := _target(url, reply.url)) is None:
                return unreadable("a redirect to something other than an http(s) URL")
            url = target
        return unreadable(f"more than {self._settings.max_redirects} redirects")

    async def _send(self, hop: Hop, waiting: Waiting) -> HopResult:
        carrier = self._carrier_for(hop)
        if hop.trusted:
            return await carrier.get(hop, lambda: None, lambda: None)
        host = host_of(hop.url)
        try:
            async with self._hosts.visit(host, hop.gap, waiting) as visit:
                reply = await carrier.get(hop, visit.sent, visit.landed)
                if isinstance(reply, Failure) and reply.kind in ("rate_limited", "overloaded"):
                    usual = min(5 * self._settings.cooldown, self._settings.max_host_delay)
                    unstated = usual if reply.kind == "rate_limited" else 0
                    self._hosts.pause(host, reply.retry_after or unstated)
                return reply
        except TooLong:
            return unreadable("the host's Retry-After is longer than max_host_delay")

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
                reply = await self.read(f"{origin}/robots.txt", waiting=waiting, robots=True)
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
