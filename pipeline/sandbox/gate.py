"""The sandbox's limits together: whether a search is let in, and how long it then waits for a worker."""

import heapq
import math
import random
from typing import NamedTuple

from querymill.sandbox.dialects import limit_headers
from querymill.sandbox.enforcers import ENFORCERS, Decision, Enforcer
from querymill.sandbox.settings import SandboxSettings, parse_limit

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
