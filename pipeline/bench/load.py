"""Offering a provider more and more queries a second, through the limiter, until it stops keeping up."""

import math
from bisect import bisect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import numpy as np
import trio

from querymill.bench.figures import LoadStep
from querymill.bench.heat import HeatLog
from querymill.stages.records import Attempt

FIRST_RATE = 5.0
GROWTH = 1.6
HOLD = 4  # a rate that is not kept up with is offered again for so many steps' time, to let bursts run out
MORE_HOLDS = 2
_TICK_S = 0.01
_KEEPING_UP = 0.9  # of the offered rate
_REFUSED_AT_MOST = 0.02


@dataclass(slots=True)
class LoadSpell:
    offered: float
    start: float  # on trio's clock
    seconds: float
    held: bool = False
    kept_up: bool = False


@dataclass
class Ramp:
    """`offer` sends so many more queries. No more than `most` are sent, and never faster than `ceiling`."""

    log: HeatLog
    offer: Callable[[int], Awaitable[None]]
    most: int
    step_s: float
    ceiling: float = math.inf
    spells: list[LoadSpell] = field(default_factory=list)
    ended_by: str = "caps"  # or "stated rate", or "saturation"
    attempts: list[Attempt] = field(default_factory=list)
    _ended_at: list[float] = field(default_factory=list)  # of each attempt, so in order
    _offered: int = 0

    def _landed(self, attempt: Attempt) -> None:
        if attempt.purpose == "search":
            self.attempts.append(attempt)
            self._ended_at.append(trio.current_time())

    async def climb(self) -> None:
        self.log.on_landing = self._landed
        rate = min(FIRST_RATE, self.ceiling)
        while await self._spell(rate, held=False):
            if not self.spells[-1].kept_up:
                if not await self._spell(rate, held=True):
                    return
                if not self.spells[-1].kept_up:
                    self.ended_by = "saturation"
                    await self._settle(rate)
                    return
            if rate >= self.ceiling:
                self.ended_by = "stated rate"
                return
            rate = min(round(rate * GROWTH), self.ceiling)

    async def _settle(self, rate: float) -> None:
        """A 429 costs a pause, and the limiter may still be seeking the limit. Give it time to find it."""
        for _ in range(MORE_HOLDS):
            last = self.step(self.spells[-1])
            if not (last.accepted and last.rate_limited_share and await self._spell(rate, held=True)):
                return

    async def _spell(self, rate: float, *, held: bool) -> bool:
        """Whether it lasted long enough to count, which is one step's time, before a cap was reached."""
        step_s = max(self.step_s, 4 / rate, 3 * self.quiet_latency_s())
        seconds = step_s * (HOLD if held else 1)
        began, due, spent = trio.current_time(), 0, False
        while not spent and (elapsed := trio.current_time() - began) < seconds:
            count = math.ceil(elapsed * rate) - due
            due += count
            # What a provider cannot take is not heaped up: it would only use up the cap on queries.
            waiting = self._offered - len(self.log.finished)
            room = math.ceil(rate * (step_s + 2 * self.quiet_latency_s(unknown=seconds))) - waiting
            if (count := min(count, room, self.most - self._offered)) > 0:
                self._offered += count
                await self.offer(count)
            await trio.sleep(_TICK_S)
            queued = held and waiting > rate * self.quiet_latency_s() + 1
            spent = bool(self.log.held_up) or (self._offered >= self.most and not queued)
        if spent and elapsed < step_s - 2 * _TICK_S:
            return False
        self.spells.append(spell := LoadSpell(rate, began, trio.current_time() - began, held))
        spell.kept_up = self._keeps_up(spell)
        return True

    def quiet_latency_s(self, unknown: float = 0) -> float:
        """The latency before there was any load."""
        first = sorted(each.latency_ms or 0 for each in self.attempts[:9] if each.outcome == "ok")
        return first[len(first) // 2] / 1000 if first else unknown

    def slowed(self, step: LoadStep) -> bool:
        return (step.p50_ms or 0) > 2000 * self.quiet_latency_s() + 100

    def _keeps_up(self, spell: LoadSpell) -> bool:
        """Judged as the spell ends, when its last replies are still due."""
        step, landed_s = self.step(spell), spell.seconds - self.quiet_latency_s(unknown=spell.seconds)
        expected = _KEEPING_UP * step.offered * landed_s - 1
        refused = step.rate_limited_share > _REFUSED_AT_MOST
        return (
            expected > 0 and step.accepted * spell.seconds >= expected and not (refused or self.slowed(step))
        )

    def during(self, spell: LoadSpell) -> list[Attempt]:
        """The requests that ended in it. The usual latency is allowed for, so that only queueing counts."""
        start = spell.start + self.quiet_latency_s()
        return self.attempts[bisect(self._ended_at, start) : bisect(self._ended_at, start + spell.seconds)]

    def step(self, spell: LoadSpell) -> LoadStep:
        attempts = self.during(spell)
        answered = [each for each in attempts if each.outcome == "ok"]
        throttled = sum(each.outcome == "rate_limited" for each in attempts)
        latencies = [each.latency_ms or 0 for each in answered]
        return LoadStep(
            offered=spell.offered,
            accepted=len({query for each in answered for query in each.query_ids}) / spell.seconds,
            seconds=spell.seconds,
            requests=len(attempts),
            rate_limited_share=throttled / max(1, len(attempts)),
            error_share=(len(attempts) - len(answered) - throttled) / max(1, len(attempts)),
            p50_ms=float(np.quantile(latencies, 0.5)) if answered else None,
            p95_ms=float(np.quantile(latencies, 0.95)) if answered else None,
        )
