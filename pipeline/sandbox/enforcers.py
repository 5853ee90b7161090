"""Four ways in which providers enforce "so many requests a window". None has a clock: each is given `now`."""

import math
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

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
