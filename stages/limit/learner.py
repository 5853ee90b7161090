"""Finds a limit from nothing but which requests were accepted.

Whatever the enforcer, it is full at the moment that it refuses. So the rate accepted between two refusals is
at most the limit, and the rate accepted just before a refusal is about the limit or more. The learner ramps
up to a first refusal, then goes in cycles: start just under the estimate, creep up, get refused, measure
again. Each cycle is planned to be longer than the last, until refusals are rare.

The constants were tuned in simulation; benchmarks/limits.py shows what a change to one does.
"""

import math

from msgspec import Struct

COLD_RATE = 2.0
SLOWEST, FASTEST = 1 / 3600, 1e6

_START = 0.975  # a cycle begins at this share of the estimate
_CREEP = 0.02  # and gains this much by its planned end, after which it climbs steeply
_STRETCH = 3  # a cycle is planned to be this many times as long as the last
_PER_REFUSAL = 900  # up to this many permits for each refusal that the last one cost
_PER_WINDOW = 0.25  # the fastest growth: a window reports an excess only when it is nearly over
_CUT = 0.8  # for a refusal that comes with no usable measurement
_MOST_RELAPSES = 6


class Mark(Struct, frozen=True, array_like=True):
    """The count of accepted permits at a moment."""

    at: float = 0.0
    count: int = 0

    def rate_to(self, later: "Mark") -> float:
        return max(1, later.count - self.count) / max(later.at - self.at, 1e-3)


class Learner(Struct, omit_defaults=True):
    rate: float = COLD_RATE  # the pace that it asks for
    estimate: float = 0.0  # the limit, or 0 before the first refusal
    upper: float = 0.0  # the most that the limit may be
    bounds: tuple[float, float] = (0.0, 0.0)  # the last cycle's rate, over all of it and just before its end
    elastic: bool = False  # the enforcer saves what is not used, as a bucket does
    best: float = 0.0  # a higher estimate of the recent past, which may come back
    memory: float = 0.0  # roughly how many permits the enforcer remembers: a window's worth, or a bucket's
    window_s: float = 0.0  # and for how long
    cycle: float = 0.0  # the permits that this cycle is planned to last
    progress: int = 0  # and how many of them have been accepted
    origin: Mark = Mark()  # where this cycle began
    settle_s: float = 0.0  # how long after that a measurement means something; 0 if it began at no refusal
    relapses: int = 0  # bursts of refusals that came sooner
    marks: tuple[Mark, ...] = ()  # the recent past

    @property
    def cold(self) -> bool:
        return self.rate == COLD_RATE and not self.estimate

    def sustained(self) -> float:
        """The rate at which permits were lately accepted."""
        return self.marks[0].rate_to(self.marks[-1]) if len(self.marks) > 2 else 0.0

    def backoff_s(self) -> float:
        """The base of a pause: a tenth of the window, or a guess while that is in doubt."""
        guess = 0.4 if self.relapses or not self.settle_s else 0.0
        return max(guess, 0.1 * self.window_s) * 2.0**self.relapses

    def note(self, here: Mark) -> None:
        """Keep the marks moving as permits are taken."""
        last = self.marks[-1] if self.marks else Mark()
        if here.at - last.at >= 0.25 and here.count - last.count >= max(self.memory / 4, 2):
            self.marks = (*self.marks[-4:], here)

    def restart(self, here: Mark) -> None:
        """Traffic begins again after idleness, which must not count as slowness."""
        if not self.estimate:  # the ramp's last pace was never put to the test
            self.rate = max(COLD_RATE, min(self.rate, self.sustained()))
        self.origin, self.marks = here, (here,)
        self.settle_s, self.relapses = 0.0, 0

    def doubt(self) -> None:
        """The estimate may be out of date, so look above it soon."""
        if self.estimate:
            self.cycle = min(self.cycle, _STRETCH * self.memory + 5)
            self.estimate, self.progress = max(self.estimate, self.rate), 0

    def grow(self, weight: int, here: Mark, most: float) -> None:
        """A request that had to wait for its permit was accepted. `most` is what other limits allow."""
        if self.cold:
            self.rate *= weight
        elif self.marks and self.rate > 4 * self.marks[0].rate_to(here) + 20:  # the caller sends in spurts
            return
        # Steep at first; gentler at speed, where more requests are in flight when the limit is met.
        step = min(3.0, 10.5 / math.sqrt(self.rate))
        if self.estimate:
            self.progress += weight
            done = min(self.progress / self.cycle, 100)
            untried = max(0, self.upper / self.estimate - 1)
            planned = self.estimate * (_START + (_CREEP + untried) * done + _CREEP * done**7)
            far_below = 6 * self.rate * self.window_s < self.memory
            windows = max((2.5 if far_below else 1) / self.window_s, self.rate / (self.memory + 5))
            step = min(step, _PER_WINDOW * windows, (planned - self.rate) / weight)
        self.rate = max(min(self.rate + weight * max(step, 0), most, FASTEST), SLOWEST)

    def conclude(self, refusal: Mark, pace: float, blocked_s: float, refused: int, now: float) -> None:
        """End a cycle, in which `refused` permits were refused at `pace`, for `blocked_s` up to `refusal`."""
        self.progress = 0
        settled = refusal.at - self.origin.at >= self.settle_s or self._recent_rate(refusal)
        if self.estimate and not settled and self.relapses < _MOST_RELAPSES:
            # A sliding window frees permits as unevenly as they were spent. It is too soon to measure.
            cut = _CUT ** (1 + self.relapses / 2)
            if refusal.count - self.origin.count > self.memory / 10 + 3:  # too many for that: a bucket
                cut = max(0.6, min(cut, 1.15 * self.origin.rate_to(refusal) / self.rate))
            self.estimate = self.rate = max(cut * min(self.rate, self.estimate), SLOWEST)
            self.relapses += 1
        else:
            self._measure(refusal, pace, blocked_s, refused)
            self.settle_s += now - refusal.at
        self.marks = (Mark(now, refusal.count),)

    def _recent_rate(self, refusal: Mark) -> float:
        """The highest rate over a stretch up to the refusal that could be a window, or 0 if there is none."""
        rates = [
            mark.rate_to(refusal)
            for mark in self.marks
            if refusal.at - mark.at >= 1 and refusal.count - mark.count >= max(self.memory / 2.5, 4)
        ]
        return max(rates, default=0.0)

    def _measure(self, refusal: Mark, pace: float, blocked_s: float, refused: int) -> None:
        accepted = max(1, refusal.count - self.origin.count)
        lasted_s = max(refusal.at - self.origin.at, 1.0)
        anchored = self.settle_s > 0
        lower = accepted / lasted_s
        upper = lower + anchored * refused / 2 / lasted_s  # refusals may have been counted too
        upper = max(upper, self._recent_rate(refusal))
        if anchored and accepted > 10:
            upper = self._bound(lower, upper, accepted)
        measured = max(lower**0.3 * upper**0.7, 0.8 * upper) if anchored else upper
        if not anchored or (accepted > 3 * self.memory + 20 and not self.elastic):
            # One refusal out of the blue may be a hiccup. If it is not, the next comes soon and is cheap.
            measured = max(measured, _CUT * min(pace, self.estimate or COLD_RATE))
        measured = max(min(measured, pace), SLOWEST)
        upper = max(min(upper, pace), measured)

        settle_s = max(1.4, 4 / measured, 0.7 * blocked_s)
        if self.estimate:
            self._plan(measured, accepted, min(lasted_s, 2 * blocked_s), refused)
            if self.relapses:
                upper = max(upper, math.sqrt(upper * self.estimate))
        else:
            # A ramp ends when it has filled the enforcer. A steady pace is refused when the limit moves.
            steady = lasted_s - blocked_s > 4 and lower > 0.8 * upper
            self.memory = min(accepted, measured * (2 + 3 * blocked_s if steady else 120))
            self.window_s = max(self.memory / measured, 1.0)
            self.cycle = _STRETCH * self.memory + 5
            self.best = measured if steady else 0.0
            settle_s = max(settle_s, 0.7 * min(lasted_s, 4))
        self.estimate, self.upper, self.rate = measured, upper, _START * measured
        self.origin, self.settle_s, self.relapses = refusal, settle_s, 0

    def _bound(self, lower: float, upper: float, accepted: int) -> float:
        """Lower the upper bound for a bucket, whose cycles end at any pace but all have the same rate."""
        (last_lower, last_upper), self.bounds = self.bounds, (lower, upper)
        change = abs(lower - last_lower) / lower - 1 / accepted
        swing = max(upper / max(last_upper, SLOWEST), last_upper / upper)
        shut_out = upper > 1.6 * lower or last_upper > 1.6 * last_lower  # long waits lowered the rates
        if change < 0.05 and swing > 1.13 and not shut_out:
            self.elastic = True
        elif change > 0.1 or (swing < 1.02 and upper > 1.07 * lower):  # a window ends at the same pace
            self.elastic = False
        return min(upper, 1.015 * max(lower, last_lower)) if self.elastic else upper

    def _plan(self, measured: float, accepted: int, shut_s: float, refused: int) -> None:
        """Revise the enforcer's size, which is at least `shut_s` long, and choose the next cycle's length."""
        self.window_s = max(self.window_s, shut_s)
        self.memory = max(self.memory, min(accepted, shut_s * measured))
        if accepted > self.memory:
            self.memory = min(self.memory, 2 * measured * self.window_s)
        longest = _PER_REFUSAL * refused
        if measured < 0.6 * self.best:  # the limit has dropped, and may well come back
            longest = _PER_REFUSAL // 3 * min(refused, 2)
        kept = 0.6 * self.cycle if measured > 0.75 * self.estimate else 0
        self.cycle = min(max(_STRETCH * accepted + 5, kept), max(longest, 6 * self.memory))
        if accepted > 100:
            self.best = max(0.95 * self.best, measured)
