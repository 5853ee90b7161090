"""Finds a limit from nothing but which requests were accepted.

The model is an enforcer with a rate and a memory: the permits that it counts at once, a window's worth or a
bucket's. Whatever its kind, it is full when it refuses, so each stop (a burst of refusals) measures its rate.

    ramp -> stop -> hold just under the estimate -> climb, ever more steeply -> stop -> hold -> ...

`conclude` has one rule for each way in which a stop can come. How long to hold is a matter of cost: long
enough that the refusals and the time that the next stop takes are a small share of the whole.
benchmarks/limits.py shows what a change does.
"""

import math
from typing import NamedTuple

from msgspec import Struct

from querymill.stages.limit.trail import Mark, Trail, back, extended

COLD_RATE = 2.0
SLOWEST, FASTEST = 1 / 3600, 1e6
SHORTEST_WINDOW_S = 1.0

MARGIN = 0.02  # a hold is this far under the estimate,
WIDE_MARGIN = 0.05  # and this much further where a refusal costs a wait
AGREED = 0.06  # estimates that differ by less confirm each other
STRETCH = 3  # each confirmation makes the hold this many times as long,
PER_REFUSAL = 800  # up to this many requests where a stop costs one refusal
PER_LOST = 25  # after a lock-out, it is this many times as long as the lock-out
# A climb's gain in a memory's worth: at first, near a lock-out, and at most.
GENTLE, CAREFUL, STEEP = 0.02, 0.12, 0.6
LEAP = 7  # after a long first wait, this many times what got through tells a long window from a lock-out
SPAN = 3  # a stop is set against this many times its own length
PAUSE = 0.1  # of a window: enough for the enforcer to free permits that can be measured
FEWEST = 20  # permits that make a measurement
SETTLED = 100  # permits after a stop, past which a refusal is no aftermath of it
PENALTY_S = 2.0  # if no stop is ever shorter, stops are lock-outs


class Stop(NamedTuple):
    """A burst of refusals, which has ended."""

    first: Mark  # its first refused request
    last: Mark  # the last moment at which the enforcer is known to have been shut
    ended_at: float  # when the probe started that was accepted
    pace: float
    refused: float  # permits
    weight: int  # of a request
    told_s: float  # its Retry-After, or 0

    @property
    def shut_s(self) -> float:
        return self.last.at - self.first.at


class Learner(Struct, omit_defaults=True):
    rate: float = COLD_RATE  # the pace that it asks for
    marks: Trail = ()
    # What is known of the enforcer.
    estimate: float = 0.0  # its rate, or 0 before the first stop
    memory: float = 0.0
    window_s: float = SHORTEST_WINDOW_S  # for how long it remembers
    penalty_s: float = 0.0  # the shortest stop so far
    lag_s: float = 0.0  # how long its refusals take to arrive
    safe: float = 0.0  # a rate that got through from one stop to the next, pauses included
    ceiling: float = 0.0  # a pace that a climb suggested, and that was then refused
    best: float = 0.0  # the highest such rate of the recent past, which may come back
    # The plan: return to `reach`, hold, then climb.
    reach: float = 0.0
    doubling_s: float = 0.0  # on the way to it
    hold: float = 0.0  # in permits
    progress: int = 0  # and how many have been taken
    slope: float = GENTLE
    steepest: float = STEEP
    patience: float = 0.0  # the hold that confirmations have earned
    held: float = 0.0  # the estimate under which a hold was last completed
    spent: float = 0.0  # refused requests since then
    # The past stops.
    last: Stop | None = None  # None after idleness, which spoils the time since it
    resumed: Mark = Mark()
    period_s: float = 0.0  # from the resumption before the last stop to that stop's end
    measured: float = 0.0  # by the last stop
    early: bool = False  # it came before a climb
    troubled_at: float = 0.0  # since when they have come in quick succession

    @property
    def cold(self) -> bool:
        return self.rate == COLD_RATE and not self.estimate

    @property
    def climbing(self) -> bool:
        return not self.estimate or self.progress > self.hold

    @property
    def expects_refusal(self) -> bool:
        """Whether the pace is one that has yet to be borne out."""
        settling = self.progress < SETTLED and self.rate > self.safe
        return self.rate >= self.estimate or self.rate < self.reach or settling

    def sustained(self) -> float:
        """The rate at which permits were lately accepted."""
        if len(self.marks) < 3:
            return 0.0
        return back(self.marks, self.marks[-1], self.memory, SHORTEST_WINDOW_S).rate_to(self.marks[-1])

    def pause_s(self, since: float, shut_s: float) -> float:
        """How long to wait before a probe, in a stop that began at `since` and has lasted `shut_s`."""
        if not self.estimate:
            return max(0.3 * SHORTEST_WINDOW_S, 0.7 * shut_s)
        slight = self.climbing or self.progress > SETTLED  # the pace cannot be far over the limit
        return max(PAUSE * self.window_s / (8 if slight else 1), 0.5 * shut_s)

    def reopens_at(self, since: float) -> float:
        """When such a stop should end, by the last one: a window after it, or after as long a lock-out."""
        return min(self.last.last.at + self.period_s, since + self.last.shut_s) if self.last else 0.0

    def note(self, here: Mark) -> None:
        """Keep the marks moving as permits are taken."""
        last = self.marks[-1] if self.marks else Mark()
        if here.at - last.at >= SHORTEST_WINDOW_S / 4 and here.count - last.count >= max(self.memory / 4, 2):
            self.marks = extended(self.marks, here)

    def restart(self, here: Mark) -> None:
        """Traffic begins again after idleness, which must not count as slowness."""
        if not self.estimate:  # the ramp's last pace was never put to the test
            self.rate = max(COLD_RATE, min(self.rate, self.sustained()))
        self.last, self.resumed, self.marks = None, here, (here,)

    def doubt(self) -> None:
        """The estimate may be out of date, so look above it soon."""
        self.hold = min(self.hold, self.progress + self.memory)

    def undo(self, rate: float) -> None:
        """The stops since this pace were for strays. Return to it within a few windows."""
        self.reach, self.doubling_s, self.hold = rate, self.window_s, 0.0
        self.penalty_s, self.ceiling = 1e-3, 0.0

    def ramp(self, weight: int, here: Mark, most: float) -> None:
        """With no estimate, a request that had to wait was accepted. `most` is what other limits allow."""
        if self.cold:
            self.rate *= weight
        elif self.rate > 3 * self._lately(here) + FEWEST:  # the caller sends in spurts
            return
        # Steep at first; gentler at speed, where more requests are in flight when the limit is met.
        self.rate = min(self.rate + weight * min(3.0, 10.5 / math.sqrt(self.rate)), most, FASTEST)

    def advance(self, weight: int, here: Mark, most: float) -> None:
        """With an estimate, a request that had to wait has started. Follow the plan."""
        if self.rate < self.reach:
            self.rate = min(self.rate * 2 ** min(1, weight / self.rate / self.doubling_s), self.reach)
            self.estimate = self.rate / (1 - MARGIN)
            return
        self.progress += weight
        if self.climbing and self.rate < 1.5 * self._lately(here):
            # An excess shows only when it has filled the enforcer, and its refusal has come back.
            permits = max(min(self.memory, self.rate * self.window_s), FEWEST, self.hold / FEWEST)
            permits = max(permits, self.rate * max(SHORTEST_WINDOW_S, self.lag_s))
            # Where a lock-out is long beside the time that a step takes, small steps cost little.
            slope = min(self.slope, max(CAREFUL, SPAN * permits / self.rate / max(self.penalty_s, 1e-3)))
            share = min(1, weight / permits)
            self.rate = max(min(self.rate * (1 + slope) ** share, most, FASTEST), SLOWEST)
            self.slope = min(self.slope * 2.5**share, self.steepest)

    def conclude(self, stop: Stop) -> None:
        """Measure the limit by a stop, and plan what follows."""
        accepted = max(1, stop.last.count - self.resumed.count)
        self.penalty_s = min(self.penalty_s or math.inf, max(stop.shut_s, stop.told_s, 1e-3))
        locked = self.penalty_s > PENALTY_S and stop.shut_s < 2.5 * self.penalty_s
        # With a long memory there are few steps in a run, so they are larger.
        self.slope, self.reach = min(max(GENTLE, self.memory * self._long / 5000), CAREFUL), 0.0
        self.steepest = CAREFUL if locked and self.estimate else STEEP
        rate = self._revise(stop, accepted, locked) if self.estimate else self._first(stop, accepted, locked)

        self.estimate = self.measured = max(min(rate, stop.pace), SLOWEST)
        self.rate, self.progress = (1 - MARGIN) * self.estimate, 0
        filled_s = stop.last.at - back(self.marks, stop.last, self.memory, 0).at
        self.window_s = max(SHORTEST_WINDOW_S, min(self.memory / self.estimate, filled_s))
        if accepted >= self.memory / 2 or not self.last:
            self.troubled_at = stop.ended_at
        self.last, self.period_s = stop, stop.last.at - self.resumed.at
        self.resumed = Mark(stop.ended_at, stop.last.count)
        self.marks = extended(self.marks, self.resumed)

    @property
    def _long(self) -> bool:
        """A ramp outlasts the shortest window, and so makes its memory look like that of two or so."""
        return self.window_s > 2.5 * SHORTEST_WINDOW_S

    def _lately(self, here: Mark) -> float:
        return self.marks[-3:][0].rate_to(here) if self.marks else math.inf

    def _first(self, stop: Stop, accepted: float, locked: bool) -> float:
        """A ramp has filled the enforcer. The limit lies between its rate with the wait and without."""
        span_s = max(SHORTEST_WINDOW_S, SPAN * stop.shut_s)
        recent = back(self.marks, stop.first, 4, span_s)
        before = back(self.marks, recent, 4, span_s)
        # A steady pace is refused when the limit moves, and what it sent long before says nothing.
        steady = before.at > self.resumed.at and before.rate_to(recent) > 0.8 * recent.rate_to(stop.first)
        steady &= stop.first.at - self.resumed.at > 10 * SHORTEST_WINDOW_S
        self.memory = stop.last.count - before.count if steady else accepted
        low, high = recent.rate_to(stop.last), recent.rate_to(stop.first)
        if high > SPAN * low:
            self.hold, self.slope = self.memory, STEEP
            return min(LEAP * low, math.sqrt(low * high))
        self.hold, self.slope = self.memory / 2, STEEP / 2 if locked else CAREFUL
        if locked and stop.told_s:  # which is often the window's length
            return max(low, (1 - 2 * WIDE_MARGIN) * min(high, self.memory / stop.told_s))
        if stop.told_s:
            self.hold = STRETCH * self.memory
        return low * (1 - WIDE_MARGIN * bool(stop.told_s))

    def _revise(self, stop: Stop, accepted: float, locked: bool) -> float:
        climbed = self.climbing and accepted >= self.memory / 2
        self.spent = stop.refused / stop.weight + (0 if climbed else self.spent)
        self.held = self.estimate if climbed else self.held
        if stop.pace <= self.safe * (1 + MARGIN):  # the limit has dropped
            self.safe = 0.0
        outlasted = stop.shut_s > self.memory / self.estimate and not locked
        if outlasted:  # there is a longer window behind the one that was known
            longer = stop.last.count - back(self.marks, stop.first, 0, SPAN * stop.shut_s).count
            self.memory, self.safe, self.best = max(self.memory, longer), 0.0, 0.0

        cycle = (self.last.last if self.last else self.resumed).rate_to(stop.last)
        permits = max(self.memory * (self._long or outlasted), min(FEWEST, accepted))
        recent = back(self.marks, stop.first, permits, SHORTEST_WINDOW_S)
        passed = accepted > 1.3 * self.memory  # more than the enforcer takes at once
        if locked and passed:
            return self._locked_out(stop, accepted, recent)
        early = not (self.climbing and passed)
        at_once = not 0 < stop.told_s <= stop.first.at - self.resumed.at  # or it ran longer than it waited
        if accepted < self.memory / 2 and at_once and not outlasted:
            rate = self._refilling(stop, accepted)
        elif early:
            rate = self._too_fast(stop, accepted, recent, cycle, locked)
        else:
            rate = self._topped(stop, recent)
        if early and not self.early and self.last:
            self.ceiling = stop.pace
        self.early = early
        if (
            early and accepted > SETTLED and stop.refused == stop.weight and not stop.told_s
        ):  # it may be a stray
            rate = max(rate, (1 - MARGIN) * min(self.resumed.rate_to(stop.first), stop.pace))
        if accepted > 2 * self.memory and self.last:
            self.safe = max(self.safe, min(cycle, rate))
            self.best = max(0.9 * self.best, self.safe)
        if rate < self.safe:
            rate, self.reach = self.safe / (1 - MARGIN), 0.0
        self.hold = self._hold(stop, rate, climbed, locked)
        return rate

    def _topped(self, stop: Stop, recent: Mark) -> float:
        """A climb met the limit: the rate of the last memory's worth. Near the hold, go halfway to it."""
        # A Retry-After that is always the same says nothing of how full the enforcer was.
        end = stop.first if self._told_again(stop) else stop.last
        rate, usual = recent.rate_to(end), self.resumed.rate_to(stop.first)
        rate = math.sqrt(rate * usual) if usual < rate < (1 + MARGIN + AGREED) * usual else rate
        if (
            usual < self.ceiling < rate / (1 - AGREED) and rate < 1.25 * self.ceiling
        ):  # it suggests that again
            rate, self.ceiling = min(rate, (usual + self.ceiling) / 2), self.ceiling * (1 + MARGIN)
            return rate
        self.ceiling = 0.0
        return rate * (1 - WIDE_MARGIN * bool(stop.told_s))

    def _locked_out(self, stop: Stop, accepted: float, recent: Mark) -> float:
        """The wait is a penalty, and says nothing of the rate. Stay well under, and for long."""
        rate = (1 - WIDE_MARGIN) * recent.rate_to(stop.first)
        if not self.climbing:  # a bucket has been spending its savings
            rate *= max(0.75, 1 - self.memory / accepted)
        self.hold = PER_LOST * (stop.ended_at - stop.first.at) * rate
        return rate

    def _refilling(self, stop: Stop, accepted: float) -> float:
        """Refused again at once: the enforcer frees permits by degrees, and what came through is their rate.

        For a bucket that is the limit. A sliding window frees them as unevenly as they were spent, so the
        pace returns to the mean of the last memory's worth, the more slowly the longer this has gone on.
        """
        rate = (1 - 2 * WIDE_MARGIN) * stop.pace
        if last := self.last:
            counted = accepted + (1 + stop.refused) / 2  # refusals may count too
            rate = counted / max(stop.last.at - last.last.at, 1e-3)
            if last.shut_s > PENALTY_S:  # its end is known too roughly to measure from
                rate = max(rate, PAUSE * self.estimate)
        rate = min(rate, (1 - MARGIN) * stop.pace)
        filling = back(self.marks, stop.last, self.memory, SHORTEST_WINDOW_S)
        self.reach = (1 - AGREED) * filling.rate_to(stop.last)
        self.doubling_s = max((stop.ended_at - self.troubled_at) / STRETCH, 2 / rate)
        if accepted >= 5 and abs(rate - self.measured) < 0.15 * rate:  # as a bucket would
            self.doubling_s *= STRETCH**2
        # Whatever its kind, the enforcer will have forgotten its filling in about the time that it took.
        self.doubling_s = min(self.doubling_s, max(2 / rate, (stop.last.at - filling.at) / 2))
        return rate

    def _too_fast(self, stop: Stop, accepted: float, recent: Mark, cycle: float, locked: bool) -> float:
        """A hold filled the enforcer. The limit lies between the rate with our pause and without."""
        active = (recent if accepted > self.memory else self.resumed).rate_to(stop.last)
        if locked and stop.told_s:
            return max(cycle, min(accepted, self.memory) / stop.told_s if self._told_again(stop) else 0)
        paused_s = stop.ended_at - stop.first.at
        if stop.shut_s > max(SHORTEST_WINDOW_S, paused_s / 2):  # a window was waited out
            rate = recent.rate_to(stop.last) if self.memory > 2 * accepted else min(active, 1.3 * cycle)
            rate = max(rate, cycle)
        elif stop.told_s:
            rate = max(min(cycle, active), (1 - 2 * WIDE_MARGIN) ** (1 + self.early / 3) * active)
        else:
            low, high = min(cycle, active), (1 - 2 * MARGIN) * active
            rate = max(low, math.sqrt(low * high) if self.early else high)
        if stop.shut_s > PAUSE * (stop.last.at - self.resumed.at) and not locked:
            self.memory = max(self.memory, accepted)
        return rate

    def _told_again(self, stop: Stop) -> bool:
        return self.last is not None and stop.told_s == self.last.told_s > 0

    def _hold(self, stop: Stop, rate: float, climbed: bool, locked: bool) -> float:
        if locked and self._told_again(stop):
            return STRETCH * self.memory
        if climbed or not self.patience:
            self.patience = STRETCH * max(self.patience, self.memory / 2, FEWEST)
        self.patience = min(self.patience, PER_REFUSAL * stop.weight * self.spent**0.85)
        hold = self.patience / (STRETCH if rate < 0.8 * self.best else 1)
        if abs(rate / (self.held or self.estimate) - 1) > AGREED or self.reach > (1 + 2 * WIDE_MARGIN) * rate:
            self.slope *= 2  # unconfirmed, so try above it soon
            hold = min(hold, max(self.memory / 2, 2 * FEWEST * stop.weight * min(self.spent, 10)))
        if (
            stop.told_s
            and not locked
            and not self.reach
            and rate > (1 - 3 * WIDE_MARGIN) * min(self.ceiling, self.estimate)
        ):
            hold = max(hold, min(PER_LOST * stop.told_s * rate, PER_REFUSAL))
        return hold
