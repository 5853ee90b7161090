"""Pacing per host."""

import math
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from typing import TypeAlias

import trio

Waiting: TypeAlias = Callable[[], AbstractContextManager[None]]  # entered while a read only waits


def origin_of(canonical_url: str) -> str:
    return "/".join(canonical_url.split("/", 3)[:3])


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
