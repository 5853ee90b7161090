"""Finding a provider's throughput: offer it more and more queries a second until it stops keeping up.

`Ramp` offers each rate for one period, through the limiter. A rate that is not kept up with is held for
longer, so that any burst allowance runs out. `read_curve` then names the knee, which is the rate at which the
provider levels off, with its cause and the lines for the config.
"""

import json
import math
import re
from bisect import bisect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import numpy as np
import trio

from querymill.bench.figures import LoadCurve, LoadStep
from querymill.bench.provider_run import ProviderSink
from querymill.config.endpoints import Endpoint
from querymill.stages.records import Attempt
from querymill.stages.text import duration, money

FIRST_RATE = 5.0
GROWTH = 1.6
HOLD = 4  # a rate that is not kept up with is offered again for so many steps' time, to let bursts run out
MORE_HOLDS = 2
_TICK_S = 0.01
_KEEPING_UP = 0.9  # of the offered rate
_REFUSED_AT_MOST = 0.02
_LARGE_LIST = 100_000
_ERRORS_AT_MOST = 0.1
_UNSTEADY = 4  # the ratio between the rates in the two halves of the last step
_CAUSES = {
    "rate limit": "it answers 429",
    "errors": "its requests fail",
    "latency": "requests queue and latency rises",
    "concurrency": "every connection is busy, so a higher `concurrency` may go further",
    "client": "this machine, or a limit that the provider announces, holds requests back",
}


@dataclass(slots=True)
class Period:
    offered: float
    start: float  # on trio's clock
    seconds: float
    held: bool = False
    kept_up: bool = False


@dataclass
class Ramp:
    """`offer` sends so many more queries. No more than `most` are sent, and never faster than `ceiling`."""

    sink: ProviderSink
    offer: Callable[[int], Awaitable[None]]
    most: int
    step_s: float
    ceiling: float = math.inf
    periods: list[Period] = field(default_factory=list)
    ended_by: str = "caps"  # or "stated rate", or "saturation"
    attempts: list[Attempt] = field(default_factory=list)
    _ended_at: list[float] = field(default_factory=list)  # of each attempt, so in order
    _offered: int = 0

    def _landed(self, attempt: Attempt) -> None:
        if attempt.purpose == "search":
            self.attempts.append(attempt)
            self._ended_at.append(trio.current_time())

    async def climb(self) -> None:
        self.sink.on_landing = self._landed
        rate = min(FIRST_RATE, self.ceiling)
        while await self._offer_for_a_period(rate, held=False):
            if not self.periods[-1].kept_up:
                if not await self._offer_for_a_period(rate, held=True):
                    return
                if not self.periods[-1].kept_up:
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
            last = self.step(self.periods[-1])
            if not (
                last.accepted and last.rate_limited_share and await self._offer_for_a_period(rate, held=True)
            ):
                return

    async def _offer_for_a_period(self, rate: float, *, held: bool) -> bool:
        """Whether it lasted long enough to count, which is one step's time, before a cap was reached."""
        step_s = max(self.step_s, 4 / rate, 3 * self.quiet_latency_s())
        seconds = step_s * (HOLD if held else 1)
        began, due, spent = trio.current_time(), 0, False
        while not spent and (elapsed := trio.current_time() - began) < seconds:
            count = math.ceil(elapsed * rate) - due
            due += count
            # What a provider cannot take is not heaped up: it would only use up the cap on queries.
            waiting = self._offered - len(self.sink.finished)
            room = math.ceil(rate * (step_s + 2 * self.quiet_latency_s(unknown=seconds))) - waiting
            if (count := min(count, room, self.most - self._offered)) > 0:
                self._offered += count
                await self.offer(count)
            await trio.sleep(_TICK_S)
            queued = held and waiting > rate * self.quiet_latency_s() + 1
            spent = bool(self.sink.deferral) or (self._offered >= self.most and not queued)
        if spent and elapsed < step_s - 2 * _TICK_S:
            return False
        self.periods.append(period := Period(rate, began, trio.current_time() - began, held))
        period.kept_up = self._keeps_up(period)
        return True

    def quiet_latency_s(self, unknown: float = 0) -> float:
        """The latency before there was any load."""
        first = sorted(each.latency_ms or 0 for each in self.attempts[:9] if each.outcome == "ok")
        return first[len(first) // 2] / 1000 if first else unknown

    def slowed(self, step: LoadStep) -> bool:
        return (step.p50_ms or 0) > 2000 * self.quiet_latency_s() + 100

    def _keeps_up(self, period: Period) -> bool:
        """Judged as the period ends, when its last replies are still due."""
        step, landed_s = self.step(period), period.seconds - self.quiet_latency_s(unknown=period.seconds)
        expected = _KEEPING_UP * step.offered * landed_s - 1
        refused = step.rate_limited_share > _REFUSED_AT_MOST
        return (
            expected > 0 and step.accepted * period.seconds >= expected and not (refused or self.slowed(step))
        )

    def during(self, period: Period) -> list[Attempt]:
        """The requests that ended in it. The usual latency is allowed for, so that only queueing counts."""
        start = period.start + self.quiet_latency_s()
        return self.attempts[bisect(self._ended_at, start) : bisect(self._ended_at, start + period.seconds)]

    def step(self, period: Period) -> LoadStep:
        attempts = self.during(period)
        answered = [each for each in attempts if each.outcome == "ok"]
        throttled = sum(each.outcome == "rate_limited" for each in attempts)
        latencies = [each.latency_ms or 0 for each in answered]
        return LoadStep(
            offered=period.offered,
            accepted=len({query for each in answered for query in each.query_ids}) / period.seconds,
            seconds=period.seconds,
            requests=len(attempts),
            rate_limited_share=throttled / max(1, len(attempts)),
            error_share=(len(attempts) - len(answered) - throttled) / max(1, len(attempts)),
            p50_ms=float(np.quantile(latencies, 0.5)) if answered else None,
            p95_ms=float(np.quantile(latencies, 0.95)) if answered else None,
        )


def config_lines(provider: str, **settings: object) -> str:
    name = provider if re.fullmatch(r"[\w-]+", provider, re.ASCII) else json.dumps(provider)
    return "\n".join([f"[providers.{name}]", *(f"{k} = {json.dumps(v)}" for k, v in settings.items())])


def read_curve(endpoint: Endpoint, ramp: Ramp) -> LoadCurve:
    steps = list(map(ramp.step, ramp.periods))
    curve = LoadCurve(endpoint.name, steps, "", ramp.ended_by)
    if not any(step.accepted for step in steps):
        why = ramp.sink.deferral.message if ramp.sink.deferral else "Check the errors, or raise the caps."
        curve.finding = f"No step was completed with answers. {why}"
        return curve
    if ramp.ended_by != "saturation":
        return _without_knee(curve, ramp)
    holds = [each for each in ramp.periods if each.held and each.offered == steps[-1].offered]
    whole = [each for each in holds if each.seconds > 0.9 * holds[0].seconds]  # a short one may be a burst
    # The median: one hold may draw on a bucket that a pause has filled, and another end in a pause.
    held = sorted(whole, key=lambda each: ramp.step(each).accepted)[len(whole) // 2]
    last = ramp.step(held)
    curve.limited_by = _cause(endpoint, ramp, held, last)
    half = held.seconds / 2
    halves = [ramp.step(Period(held.offered, held.start + at, half)).accepted for at in (0, half)]
    if min(halves) <= max(halves) / _UNSTEADY:
        curve.finding = (
            f"It took up to {max(step.accepted for step in steps):,.1f} queries a second, and then no "
            f"steady rate: {_CAUSES[curve.limited_by]}. Its limit may be counted over longer than "
            "a step. Try --step-seconds 60, or --find-limit."
        )
        return curve
    curve.knee = last.accepted
    curve.config = _config(endpoint, ramp, held, curve.limited_by)
    curve.finding = (
        f"It levels off at about {curve.knee:,.1f} queries a second, where {_CAUSES[curve.limited_by]}. "
        + _project(curve, ramp, curve.knee)
    )
    return curve


def _without_knee(curve: LoadCurve, ramp: Ramp) -> LoadCurve:
    kept_up = [step for step, period in zip(curve.steps, ramp.periods, strict=True) if period.kept_up]
    curve.finding = (
        "No knee up to the rate that is stated, which is never passed."
        if ramp.ended_by == "stated rate"
        else "No knee before the caps were reached. Raise --queries, --max-requests or --budget to go on."
    )
    if kept_up:
        rate = kept_up[-1].accepted
        curve.finding += f" It kept up with {rate:,.1f} queries a second. {_project(curve, ramp, rate)}"
    return curve


def _cause(endpoint: Endpoint, ramp: Ramp, period: Period, step: LoadStep) -> str:
    if step.error_share > _ERRORS_AT_MOST:
        return "errors"
    if any(ramp.step(each).rate_limited_share for each in ramp.periods if each.offered == period.offered):
        return "rate limit"
    if ramp.slowed(step):
        return "latency"
    busiest = max((each.in_flight or 0 for each in ramp.during(period)), default=0)
    return "concurrency" if busiest >= endpoint.policy.concurrency else "client"


def _config(endpoint: Endpoint, ramp: Ramp, period: Period, cause: str) -> str:
    """The rate is in the limiter's permits, for each account: a batch may take just one."""
    answered = [each for each in ramp.during(period) if each.outcome == "ok"]
    seconds = period.seconds * len(endpoint.groups)
    permits = sum(each.weight for each in answered) / seconds
    settings: dict[str, object] = {"rate": f"{permits:.0f}/s" if permits >= 10 else f"{permits * 60:.0f}/min"}
    needed = math.ceil(2 * len(answered) / seconds * ramp.quiet_latency_s())  # Little's law, doubled
    if cause == "concurrency":  # the limit was ours, so it is not to be stated as the provider's
        settings.clear()
    if cause in ("latency", "concurrency") or needed > endpoint.policy.concurrency:
        settings["concurrency"] = min(max(needed, 2), 10_000)
    return config_lines(endpoint.name, **settings)


def _project(curve: LoadCurve, ramp: Ramp, rate: float) -> str:
    answered = {query for each in ramp.attempts if each.outcome == "ok" for query in each.query_ids}
    curve.cost_per_100k_usd = sum(each.cost_usd for each in ramp.attempts) / len(answered) * _LARGE_LIST
    curve.seconds_per_100k = seconds = _LARGE_LIST / rate
    cost = money(curve.cost_per_100k_usd)
    return f"At that rate, {_LARGE_LIST:,} queries take {duration(seconds)} and cost {cost}."
