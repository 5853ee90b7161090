"""What holds a run back, for the live line, `status` and `attempts.bound`."""

import math
import time
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import trio
from msgspec import Struct

from querymill.stages.limit.account import Account, Bound
from querymill.stages.limit.quota import utc

Cause: TypeAlias = Bound | Literal["concurrency", "provider's queue", "this machine"]

MEMORY_S = 2
SATURATED = 0.85  # the share of its time that the event loop works


class Bottleneck(Struct, frozen=True):
    cause: Cause
    words: str  # they follow "waiting for"


class Workload(trio.abc.Instrument):
    """Tells a slow provider from a busy loop: either keeps every connection in use."""

    def __init__(self) -> None:
        self._busy_s = 0.0
        self._woke_at = time.perf_counter()
        self._since: float | None = None
        self._saturated = False

    def before_io_wait(self, timeout: float) -> None:
        self._busy_s += time.perf_counter() - self._woke_at

    def after_io_wait(self, timeout: float) -> None:
        self._woke_at = time.perf_counter()

    def saturated(self, now: float) -> bool:
        if self._since is None or now - self._since >= 1:
            self._saturated = self._since is not None and self._busy_s > SATURATED * (now - self._since)
            self._since, self._busy_s = now, 0
        return self._saturated


@dataclass(slots=True)
class Waits:
    """What one scheduler has spent the last few seconds waiting for."""

    _current: Cause | None = None
    _since: float = 0
    _shares: dict[Cause, float] = field(default_factory=dict)

    def begin(self, cause: Cause, now: float) -> None:
        if cause != self._current:
            self._count(now)
            self._current = cause

    def longest(self, now: float) -> Cause | None:
        self._count(now)
        return max(self._shares, key=self._shares.__getitem__, default=self._current)

    def _count(self, now: float) -> None:
        if self._current and now > self._since:
            kept = math.exp((self._since - now) / MEMORY_S)
            self._shares = {cause: share * kept for cause, share in self._shares.items()}
            self._shares[self._current] = self._shares.get(self._current, 0) + 1 - kept
        self._since = now


def bottleneck(cause: Cause, account: Account, tickets: int, now: float) -> Bottleneck:
    pacer, policy, name = account.state.pacer, account.policy, account.label
    pace = pacer.rate(policy) or 0
    paced = f"{pace:,.1f}/s" if pace >= 1 else f"{pace * 60:.3g}/min"
    until = f", until {utc(pacer.paused_until)}" if pacer.paused_until > now else ""
    words: dict[Cause, str] = {
        "stated rate": f"the stated rate ({name}, {paced})",
        "learned limit": f"a learned limit ({name}, {paced})",
        "concurrency": f"concurrency ({name}, {pacer.concurrency(policy):,} at once)",
        "pause": f"a pause ({name}{until})",
        "quota": f"quota ({name})",
        "provider's queue": f"the provider's queue ({name}, {tickets:,} tasks)",
        "this machine": "this machine",
    }
    return Bottleneck(cause, words[cause])
