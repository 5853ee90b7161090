"""The sandbox's rate limits. Nothing here has a clock: each method is given `now`.

An `Enforcer` is one of four ways in which providers count "so many requests a window", and `limit_headers`
puts its decision into a dialect of headers. The `Gate` joins them with the other hazards of the settings,
such as a neighbour on the same key or a lock-out.
"""

import heapq
import math
import random
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass, field
from email.utils import formatdate
from typing import NamedTuple

from querymill.sandbox.settings import Dialect, SandboxSettings, parse_limit

_SLACK = 1e-9  # so that rounding never refuses a client who keeps exactly to the limit


class Decision(NamedTuple):
    """The verdict on one request."""

    allowed: bool
    remaining: int  # permits that could still be taken at this instant
    reset_at: float  # when the bucket is full, the window ends, or the log's oldest entry leaves it
    retry_after: float  # seconds until the same request would pass if no other came; 0 if it passed


@dataclass(eq=False)
class Enforcer(ABC):
    """Admits `limit` permits in `window_s` seconds. `now` must never go backwards.

    `burst` is the size of a token bucket (by default `limit`); the other kinds ignore it. With
    `count_rejected`, a refused request uses up permits too. A request heavier than the capacity never
    passes, and is told to wait one window.
    """

    limit: float
    window_s: float = 1.0
    burst: float | None = None
    count_rejected: bool = False

    @property
    def capacity(self) -> float:
        """The most permits that can be taken at once."""
        return self.limit

    def admit(self, now: float, weight: int = 1) -> Decision:
        free = self.capacity - self._used(now)
        allowed = weight <= free + _SLACK
        if allowed or self.count_rejected:
            self._take(now, weight)
            free -= weight
        if allowed:
            wait = 0.0
        elif weight > self.capacity:
            wait = self.window_s
        else:
            wait = self._wait(now, self.capacity - weight)
        return Decision(allowed, max(0, math.floor(free + _SLACK)), self._reset_at(now), wait)

    @abstractmethod
    def _used(self, now: float) -> float:
        """Move on to `now`, and return how much of the capacity is taken."""

    @abstractmethod
    def _take(self, now: float, weight: int) -> None: ...

    @abstractmethod
    def _wait(self, now: float, used: float) -> float:
        """Seconds until no more than `used` is taken."""

    @abstractmethod
    def _reset_at(self, now: float) -> float: ...


class TokenBucket(Enforcer):
    """Starts full and refills evenly. Counted rejections run up a debt of at most one bucket."""

    _taken = 0.0
    _at = -math.inf

    @property
    def capacity(self) -> float:
        return max(1.0, self.limit) if self.burst is None else self.burst

    def _used(self, now: float) -> float:
        self._taken = max(0.0, self._taken - (now - self._at) * self.limit / self.window_s)
        self._at = now
        return self._taken

    def _take(self, now: float, weight: int) -> None:
        self._taken = min(self._taken + weight, 2 * self.capacity)

    def _wait(self, now: float, used: float) -> float:
        return (self._taken - used) * self.window_s / self.limit

    def _reset_at(self, now: float) -> float:
        return now + self._wait(now, 0)


class FixedWindow(Enforcer):
    """A counter that starts again at every multiple of the window."""

    _window = -math.inf
    _count = 0
    _previous = 0

    def _used(self, now: float) -> float:
        window = math.floor(now / self.window_s + _SLACK)
        if window != self._window:
            self._previous = self._count if window == self._window + 1 else 0
            self._window, self._count = window, 0
        return self._count

    def _take(self, now: float, weight: int) -> None:
        self._count += weight

    def _wait(self, now: float, used: float) -> float:
        return self._reset_at(now) - now

    def _reset_at(self, now: float) -> float:
        return (self._window + 1) * self.window_s


class SlidingCounter(FixedWindow):
    """This window's count, plus the share of the last one's that a window ending now would cover."""

    def _used(self, now: float) -> float:
        return super()._used(now) + self._previous * (self._reset_at(now) - now) / self.window_s

    def _wait(self, now: float, used: float) -> float:
        to_end = self._reset_at(now) - now
        if self._count <= used:
            return to_end - self.window_s * (used - self._count) / self._previous
        return to_end + self.window_s * (1 - used / self._count)


@dataclass(eq=False)
class SlidingLog(Enforcer):
    """Remembers each permit for exactly one window."""

    _expiries: deque[float] = field(default_factory=deque, init=False)

    def _used(self, now: float) -> float:
        while self._expiries and self._expiries[0] <= now + _SLACK:
            self._expiries.popleft()
        return len(self._expiries)

    def _take(self, now: float, weight: int) -> None:
        self._expiries.extend([now + self.window_s] * weight)

    def _wait(self, now: float, used: float) -> float:
        return self._expiries[-1 - math.floor(used)] - now

    def _reset_at(self, now: float) -> float:
        return self._expiries[0] if self._expiries else now


ENFORCERS: dict[str, type[Enforcer]] = {
    "token-bucket": TokenBucket,
    "fixed-window": FixedWindow,
    "sliding-counter": SlidingCounter,
    "sliding-log": SlidingLog,
}


def limit_headers(
    dialect: Dialect, enforcer: Enforcer, decision: Decision, now: float, epoch: float
) -> dict[str, str]:
    """The headers of one reply. `epoch + now` is the time in epoch seconds. Waits are rounded up."""
    if dialect == "none":
        return {}
    wait = max(decision.retry_after, enforcer.window_s if dialect == "retry-after-window" else 0)
    headers = {} if decision.allowed else {"retry-after": str(max(1, _up(wait)))}
    limit, left, reset = int(enforcer.limit), decision.remaining, _up(decision.reset_at - now)
    # The drafts allow only whole seconds for a window, and let it be left out.
    window = f";w={enforcer.window_s:.0f}" if enforcer.window_s % 1 == 0 else ""
    match dialect:
        case "ietf-6":
            headers["ratelimit-policy"] = f"{limit}{window}"
            headers |= _three("ratelimit", limit, left, reset)
        case "ietf-7":
            headers["ratelimit-policy"] = f"{limit}{window}"
            headers["ratelimit"] = f"limit={limit}, remaining={left}, reset={reset}"
        case "ietf-8":
            headers["ratelimit-policy"] = f'"search";q={limit}{window}'
            headers["ratelimit"] = f'"search";r={left};t={reset}'
        case "ietf-12":
            headers["ratelimit-policy"] = f"search;q={limit}{window}"
            headers["ratelimit"] = f"search;a={left};w={reset}"
        case "x-ratelimit":
            headers["date"] = formatdate(epoch + now, usegmt=True)
            headers |= _three("x-ratelimit", limit, left, _up(epoch + decision.reset_at))
        case "x-ratelimit-relative":
            headers |= _three("x-ratelimit", limit, left, reset)
    return headers


def _three(prefix: str, limit: int, left: int, reset: int) -> dict[str, str]:
    return {f"{prefix}-limit": str(limit), f"{prefix}-remaining": str(left), f"{prefix}-reset": str(reset)}


def _up(seconds: float) -> int:
    return math.ceil(seconds - 1e-6)


LIMIT_SETTINGS = frozenset(
    {"enforcer", "rate", "burst", "count_rejected", "edges", "second_rate", "later_rate", "later_after"}
)


class Verdict(NamedTuple):
    allowed: bool
    headers: dict[str, str]
    stray: bool = False


class Gate:
    """It has no clock: `now` is given, and must never go backwards."""

    def __init__(self, settings: SandboxSettings) -> None:
        self.settings = settings
        self._random = random.Random(f"gate {settings.seed}")
        self._began: float | None = None  # the first search, from which changes are timed
        self._neighbour_at = 0.0  # its next request, in seconds since then
        self._busy_until: list[float] = []  # of each search that was let in
        self._free_at: list[float] = []  # of each worker that has been used
        self.start_afresh()

    @property
    def in_flight(self) -> int:
        return len(self._busy_until)

    def start_afresh(self) -> None:
        """Enforce the settings' limits, with nothing counted against them."""
        self._edges = self._enforcers(self.settings.rate, self.settings.edges, self.settings.burst)
        self._second = self._enforcers(self.settings.second_rate, 1, None)
        self._changed, self._locked_until = False, -math.inf

    def admit(self, now: float, epoch: float = 0.0) -> Verdict:
        settings = self.settings
        self._catch_up(now)
        if settings.stray_rate and self._random.random() < settings.stray_rate:
            return Verdict(False, {}, stray=True)
        if settings.concurrency and self.in_flight >= settings.concurrency:
            return Verdict(False, {})
        if not (judged := self._judge(now)):
            return Verdict(True, {})
        return Verdict(judged[1].allowed, limit_headers(settings.headers, *judged, now, epoch))

    def work_s(self, chance: random.Random) -> float:
        settings = self.settings
        spread = chance.lognormvariate(0, settings.latency_spread) if settings.latency_spread else 1
        return settings.latency * spread + chance.random() * settings.jitter

    def serve(self, now: float, work_s: float) -> float:
        """Take on a search that was let in, and return the seconds until its reply."""
        start = now
        if workers := self.settings.workers:
            while len(self._free_at) >= workers:
                start = max(now, heapq.heappop(self._free_at))
            heapq.heappush(self._free_at, start + work_s)
        heapq.heappush(self._busy_until, start + work_s)
        return start - now + work_s

    def _enforcers(self, text: str | None, edges: int, burst: int | None) -> list[Enforcer]:
        if not (rate := parse_limit(text)):
            return []
        kind, counted = ENFORCERS[self.settings.enforcer], self.settings.count_rejected
        share = max(1.0, rate.count / edges)
        return [kind(share, rate.period_s, burst and max(1, burst / edges), counted) for _ in range(edges)]

    def _catch_up(self, now: float) -> None:
        """Let happen what has happened since the last search."""
        settings = self.settings
        began = self._began = now if self._began is None else self._began
        while self._busy_until and self._busy_until[0] <= now:
            heapq.heappop(self._busy_until)
        neighbour, spell_s = parse_limit(settings.neighbour), settings.neighbour_spell or math.inf
        while neighbour and self._neighbour_at < now - began:
            if self._neighbour_at // spell_s % 2 == 0:
                self._judge(began + self._neighbour_at)
            self._neighbour_at += 1 / neighbour.per_second
        self._neighbour_at = max(self._neighbour_at, now - began)
        if settings.later_rate and not self._changed and now - began >= settings.later_after:
            self._edges = self._enforcers(settings.later_rate, settings.edges, settings.burst)
            self._changed = True

    def _judge(self, now: float) -> tuple[Enforcer, Decision] | None:
        """The limit that refuses a request, or else the last that it passes."""
        judged = None
        for enforcer in ([self._random.choice(self._edges)] if self._edges else []) + self._second:
            if now >= self._locked_until:
                judged = enforcer, enforcer.admit(now)
                if judged[1].allowed:
                    continue
                if not self.settings.lockout:
                    break
                self._locked_until = now + self.settings.lockout
            return enforcer, Decision(False, 0, self._locked_until, self._locked_until - now)
        return judged
