"""Finds a limit from nothing but which requests were accepted.

Whether a provider uses a bucket or a window, it has a rate and a *memory*: the permits that it counts at
once. When it refuses, that memory is full. So every stop (a burst of refusals) measures the rate.

    ramp -> stop -> hold just under the estimate -> climb -> stop -> hold -> ...

**Ramp.** With no estimate, each accepted request raises the pace. The pace is never more than a few requests
a round trip above one that a reply has borne out, which bounds the overshoot whatever the latency.

**Measure.** `Learner.conclude` has one rule for each way in which a stop can come. Each gives an estimate and
a *doubt*, the share by which the real limit may be higher.

**Hold and climb.** Only going faster shows that a limit has risen, and that costs another stop. So the hold
lasts until the throughput that the doubt may be wasting equals the cost of a stop. See `Plan`.

benchmarks/limits.py shows what a change does.
"""

import math
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct, field

from querymill.stages.limit.refusals import SHORTEST_WINDOW_S, Stop

COLD_RATE = 2.0  # requests a second, until one is accepted
SLOWEST, FASTEST = 1 / 3600, 1e6

# The ramp. An accepted permit adds so many permits a second to the pace.
BRISK_GAIN, BRISK_UP_TO = 2.5, 25.0  # at first: at a low pace, few are on their way when a limit is met
STEADY_GAIN = 0.6  # and then this, which doubles the pace in about a second
UNPROVEN = 18  # requests a round trip, beyond the pace of one that was accepted
UNPROVEN_SHARE, LONG_RUN = 0.3, 400  # or this share of the permits past so many: a long run can afford more
LONGEST_RAMP_S = 30.0  # traffic from longer before a first stop did not fill the provider's memory

# Measuring.
FEWEST = 20  # requests that make a measurement
SPAN = 3  # a wait is set against the traffic of this many times its length
SETTLED = 100  # permits after a stop, past which a refusal is no aftermath of it
WAIT_S = 0.6  # a stop that lasts longer than its refusals take to arrive, by so much, waited for a window
USUAL_WINDOWS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
PASSED = 1.3  # memories' worth: more than the provider takes at once, so the pace was near its rate
MARGIN = 0.02  # a hold is this far under the estimate
WIDE_MARGIN = 0.05  # and an estimate this far under a measurement that tends to be high
CUT = 0.08  # from a pace that was refused in a hold, the first time
LOCKED_CUTS = (0.12, 0.3)  # the same under a lock-out: for a window, and for a bucket that spent its savings
LOCK_OUT_S = 2.0  # stops that all last the same, and longer than this, are a penalty

# Doubts.
SURE = 0.03  # measurements that agree
LIKELY = 0.12  # one good measurement
UNSURE = 0.25  # a rough one
ROUGHEST = 0.9  # one that hangs on when, between two probes, a window ended
UNKNOWN = 1.0  # the only one is of a long wait, which may have been a lock-out
LONG_WAIT_S = 5.0

# The plan.
REFUSAL_COST = 16  # in permits of lost throughput. With a SURE estimate, one request in 530 is then refused
CLIMB_EXCESS = 0.3  # of the rate, when a climb meets the limit: so much is refused until word comes back
QUICKENING = 3.0  # a climb's slope starts at half the doubt, and each step multiplies it by this
STEEPEST = 0.6  # for one step, whose excess shows only at its end
GENTLEST = 0.05  # near a lock-out, where steps are quick beside the penalty and so can be small
PER_PENALTY = 3.0  # the slope there, over a time as long as the penalty
RETURN = 6  # the way back to an estimate takes this many times as long as the trouble has lasted
MOST_MARKS = 12

# Exploring.
OVERDRIVE = 2.2  # a burst's pace, over the rate of the last burst and rest
SMALLEST_BURST = 4  # with no room for more, start under the limit, or every other request would be refused
SHORTER_REST, LONGER_REST, LONGEST_REST_S = 0.9, 1.5, 60.0  # after one that refilled the provider, or did not


class Mark(Struct, frozen=True, array_like=True):
    """The count of accepted permits at a moment."""

    at: float = 0.0
    count: float = 0

    def rate_to(self, later: "Mark") -> float:
        return max(1, later.count - self.count) / max(later.at - self.at, 1e-3)


class History(Struct, omit_defaults=True):
    """When permits were accepted: finely for the recent past, coarsely for the distant."""

    marks: tuple[Mark, ...] = ()

    def add(self, here: Mark) -> None:
        marks = (*self.marks, here)
        if len(marks) > MOST_MARKS:  # drop the one that says least for its age
            spare = min(
                range(1, len(marks) - 1),
                key=lambda n: (
                    (marks[n + 1].count - marks[n - 1].count) / max(1, here.count - marks[n - 1].count)
                ),
            )
            marks = marks[:spare] + marks[spare + 1 :]
        self.marks = marks

    def end_at(self, refusal: Mark) -> None:
        """Later marks counted permits that were then refused."""
        self.marks = tuple(
            mark for mark in self.marks if mark.at <= refusal.at and mark.count <= refusal.count
        )
        self.add(refusal)

    def back(self, end: Mark, permits: float, seconds: float) -> Mark:
        """The latest point both so many permits and so many seconds before `end`, or else the first."""
        count, at = end.count - permits, end.at - seconds
        for later, earlier in pairwise([end, *(mark for mark in reversed(self.marks) if mark.at < end.at)]):
            if earlier.count <= count and earlier.at <= at:
                counted, lasted = later.count - earlier.count, later.at - earlier.at
                share = min(
                    (at - earlier.at) / lasted if lasted > 0 else 1,
                    (count - earlier.count) / counted if counted > 0 else 1,
                )
                return Mark(earlier.at + share * lasted, earlier.count + share * counted)
        return self.marks[0] if self.marks else end

    def rate(self, end: Mark, permits: float, seconds: float = 0) -> float:
        return self.back(end, permits, seconds).rate_to(end)

    def lately(self, here: Mark) -> float:
        """The rate over the last two marks or so."""
        return self.marks[max(0, len(self.marks) - 3)].rate_to(here) if self.marks else math.inf


class Penalty(Struct, omit_defaults=True):
    """Tells a lock-out, which always lasts the same, from a window, whose wait depends on our pace."""

    least_s: float = 0.0  # the bounds on a length that every stop so far could have had
    most_s: float = math.inf
    proven: bool = False

    @property
    def possible_s(self) -> float:
        return self.most_s if LOCK_OUT_S < self.least_s <= self.most_s else 0.0

    def add(self, least_s: float, most_s: float, *, proves: bool) -> None:
        self.least_s, self.most_s = max(self.least_s, least_s), min(self.most_s, most_s)
        self.proven = self.possible_s > 0 and (proves or self.proven)


class Plan(Struct, omit_defaults=True):
    """The pace from one stop to the next: return to the estimate if need be, hold, and climb."""

    cost: float = 0.0  # of a stop, in permits
    doubt: float = UNSURE
    step: float = (
        FEWEST  # permits, after which an excess has filled the provider and its refusal has come back
    )
    low: float = 0.0  # the pace that the return starts from, or 0 once it is over
    return_s: float = 0.0
    progress: float = 0  # permits taken since then

    @property
    def hold(self) -> float:
        return self.cost / self.doubt

    def returning(self, elapsed_s: float) -> float:
        """Level at first, which is right for a bucket, and then steep, which is right for a window."""
        return self.low * math.exp2(min(elapsed_s / self.return_s, 3) ** 3)

    def climbed(self, rate: float, weight: int, penalty_s: float) -> float:
        slope = min(
            self.doubt / 2 * QUICKENING ** min((self.progress - self.hold) / self.step, FEWEST), STEEPEST
        )
        if penalty_s:
            slope = min(slope, max(GENTLEST, PER_PENALTY * self.step / rate / penalty_s))
        return rate * math.pow(1 + slope, min(1, weight / self.step))


class Stretch(Struct, omit_defaults=True):
    """The traffic since the last stop, or since idleness."""

    start: Mark = Mark()
    full_at: float = 0.0  # when the provider last refused
    trouble: Mark = Mark()  # the first of the stops that have come in quick succession
    refused_early: bool = False  # the stop before it came in a hold
    aftermath: int = 0  # refusals in the stop that ended the last climb


class Ending(NamedTuple):
    """How a stop ended."""

    accepted: float  # the count of permits before the probe
    probed_at: float  # when the probe started that was accepted
    at: float  # when that was known
    weight: int  # of a request
    excused: int  # refusals in the climb before the stop, which were taken for strays


class _Measure(NamedTuple):
    rate: float
    doubt: float
    low: float = 0.0  # a lower pace to start from
    early: bool = False


class Learner(Struct, omit_defaults=True):
    rate: float = 0.0  # the pace that it asks for, or 0 until a request is accepted
    estimate: float = 0.0  # of the provider's rate, or 0 before the first stop
    memory: float = 0.0
    window_s: float = SHORTEST_WINDOW_S  # the longest that a wait has shown
    safe: float = 0.0  # a rate that got through from one stop to the next, pauses included
    history: History = field(default_factory=History)
    penalty: Penalty = field(default_factory=Penalty)
    plan: Plan = field(default_factory=Plan)
    stretch: Stretch = field(default_factory=Stretch)

    @property
    def climbing(self) -> bool:
        return not self.estimate or self.plan.progress > self.plan.hold

    @property
    def expects_refusal(self) -> bool:
        """Whether the pace is one that has yet to be borne out."""
        return self.rate >= self.estimate or self.plan.low > 0 or self._settling

    @property
    def _settling(self) -> bool:
        return self.plan.progress < SETTLED and self.rate > self.safe

    def limit(self) -> float:
        """The rate to tell the user. A new estimate may read high, so it counts once it has held."""
        return self.safe if self.safe and self._settling else max(self.estimate, self.sustained())

    def sustained(self) -> float:
        """The rate at which permits were lately accepted."""
        marks = self.history.marks
        return self.history.rate(marks[-1], self.memory, self.window_s) if len(marks) > 2 else 0.0

    def first_pause_s(self) -> float:
        """Long enough for the provider to free a few permits, and shorter where the excess must be slight."""
        slight = self.climbing or self.plan.progress > 2 * self.memory
        return max(self.memory / self.estimate / (40 if slight else 10), 2 / self.rate)

    def note(self, here: Mark) -> None:
        """A permit was taken. The history gets a mark for every quarter of a window."""
        last = self.history.marks[-1] if self.history.marks else Mark()
        if here.at - last.at >= SHORTEST_WINDOW_S / 4 and here.count - last.count >= max(self.memory / 4, 2):
            self.history.add(here)

    def restart(self, here: Mark) -> None:
        """Traffic begins again after idleness, which must not count as slowness."""
        if self.rate and not self.estimate:  # the ramp's last pace was never put to the test
            self.rate = max(COLD_RATE, min(self.rate, self.sustained()))
        self.stretch, self.history = Stretch(here, here.at, here), History((here,))

    def doubt(self) -> None:
        """The estimate may be out of date, so look above it sooner."""
        if not self.climbing:
            self.plan.doubt, self.plan.progress = max(self.plan.doubt, LIKELY), 0

    def ramp_from(self, rate: float) -> None:
        """With no estimate, something else has shown that this pace is allowed."""
        if not self.estimate:
            self.rate = max(self.rate, rate)

    def ramped(self, count: float) -> float:
        """The permits accepted from the start of the traffic to this count."""
        return count - self.stretch.start.count

    def adopt(self, estimate: float, here: Mark | None) -> None:
        """Take an estimate that was made elsewhere, or with 0, drop it."""
        self.estimate, self.rate = estimate, estimate or self.rate
        if here:
            self.restart(here)

    def return_to(self, rate: float) -> None:
        """The stops since this pace were for strays."""
        self.estimate, self.penalty = rate, Penalty(most_s=0.0)
        self.plan = Plan(low=self.rate, return_s=self.window_s)

    def ramp(self, weight: int, pace: float, latency_s: float, here: Mark, most: float) -> None:
        """With no estimate, a request that waited at this pace was accepted. Headers allow `most`."""
        self.ramp_from(pace)
        if self.rate > SPAN * self.history.lately(here) + FEWEST:  # the caller sends in spurts
            return
        if most < math.inf:  # headers say what remains, so nothing needs to be borne out
            self.rate = min(self.rate + weight * BRISK_GAIN, most)
            return
        gain = BRISK_GAIN if self.rate < BRISK_UP_TO * weight else STEADY_GAIN
        unproven = max(weight * UNPROVEN, UNPROVEN_SHARE * (here.count - self.stretch.start.count - LONG_RUN))
        borne_out = max(self.rate, pace + unproven / latency_s)
        self.rate = min(self.rate + weight * gain, borne_out, FASTEST)

    def advance(self, weight: int, here: Mark, most: float) -> None:
        """With an estimate, a request that had to wait has started. Follow the plan."""
        plan, held = self.plan, (1 - MARGIN) * self.estimate
        if plan.low:
            self.rate = min(plan.returning(max(0.0, here.at - self.stretch.start.at)), held)
            plan.low *= self.rate < held
            return
        plan.progress += weight
        if self.climbing and self.rate < (1 + STEEPEST) * self.history.lately(here):
            self.rate = max(
                min(plan.climbed(self.rate, weight, self.penalty.possible_s), most, FASTEST), SLOWEST
            )

    def conclude(self, stop: Stop, end: Ending) -> bool:
        """Measure the limit by a stop, and plan what follows. Returns whether a hold was refused."""
        stretch = self.stretch
        first, last = (
            Mark(stop.since, min(stop.count, end.accepted)),
            Mark(stop.shut_at(end.probed_at), end.accepted),
        )
        self.history.end_at(first)
        accepted = max(1, last.count - stretch.start.count)
        waited_s = max(0.0, last.at - first.at - stop.lag_s)
        passed = self.estimate > 0 and accepted > PASSED * self.memory
        excused_s = end.excused * end.weight / stop.pace  # a lock-out may have begun with one of those
        proves = passed or (self.estimate > 0 and stop.told_s > 0)
        self.penalty.add(waited_s, end.probed_at - first.at + excused_s, proves=proves)
        opened = last
        if waited_s > WAIT_S and not stop.told_s:  # it opened between two probes, likely after a usual window
            ends = [stretch.start.at + window_s for window_s in USUAL_WINDOWS_S]
            opened = Mark(
                max((at for at in ends if last.at < at <= end.probed_at), default=end.probed_at), last.count
            )

        topped = self.climbing and passed
        in_hold = self.estimate > 0 and not topped
        if self.penalty.proven:
            found = self._locked_out(first, accepted)
        elif not self.estimate:
            found = self._first(stop, first, opened, waited_s, end.weight)
        elif waited_s > max(self.window_s, SPAN / self.estimate):
            self._widen(first, opened)
            found = _Measure(self._recent(opened), UNSURE)
        else:
            if topped:
                rate = self._recent(opened, min(FEWEST * end.weight, accepted))
                careful = (
                    WIDE_MARGIN if stop.told_s else MARGIN if end.excused else 0
                )  # what is seen late reads high
                found = _Measure(rate * (1 - careful), min(abs(rate / self.estimate - 1), LIKELY))
                self.memory = max(self.memory, rate * self.window_s)
            else:
                found = self._too_fast(stop.pace, last, opened, end.weight)
            found = self._at_least_safe(found, stop.pace, last)

        self.estimate = max(min(found.rate, max(stop.pace, self.estimate)), SLOWEST)
        refused = stop.refused + end.excused  # the next climb will cost as many, and what follows from it
        if not topped:  # a ramp or a wrong estimate overshoots further than a climb will
            refused = min(refused, 1 + round(CLIMB_EXCESS * self.estimate * stop.lag_s / end.weight))
        self.plan = self._next_plan(
            found, stop, end, last, waited_s, refused + stretch.aftermath * (not topped)
        )
        self.rate = self.plan.low or (1 - MARGIN) * self.estimate
        aftermath = refused if topped else stretch.aftermath
        trouble = stretch.trouble if self.plan.low else last
        self.stretch = Stretch(Mark(end.at, end.accepted), last.at, trouble, found.early, aftermath)
        self.history.add(self.stretch.start)
        return in_hold

    def _recent(self, opened: Mark, permits: float = 0) -> float:
        """The rate of the last memory's worth. It is a window's limit exactly, and at least a bucket's."""
        return self.history.rate(opened, max(self.memory, permits), self.window_s)

    def _widen(self, first: Mark, opened: Mark) -> None:
        """A wait has shown a window longer than the one that was known."""
        seen_s = opened.at - self.history.marks[0].at
        self.window_s = max(self.window_s, min(SPAN * (opened.at - first.at), seen_s))
        self.memory = max(self.memory, opened.count - self.history.back(opened, 0, self.window_s).count)
        self.safe = 0.0

    def _first(self, stop: Stop, first: Mark, opened: Mark, waited_s: float, weight: int) -> _Measure:
        """The ramp has filled the provider, so what it got through is the memory."""
        ramped = self.rate > 0  # or else it kept to a stated rate, and the limit may have just dropped
        filling_s = LONGEST_RAMP_S if ramped else SPAN * SHORTEST_WINDOW_S
        self.memory = max(weight, opened.count - self.history.back(first, 0, filling_s).count)
        if waited_s > WAIT_S:
            self._widen(first, opened)
            rate = self.history.rate(opened, 0, self.window_s)
            if not ramped:  # one wait does not outweigh what the user knows
                rate = math.sqrt(rate * min(stop.pace, self.history.rate(first, 0, self.window_s)))
            if waited_s > LONG_WAIT_S:
                return _Measure(rate, UNKNOWN)
            # It may have opened just after the last probe that it refused, and its rate is then higher.
            began, shut_at = self.history.marks[0].at, first.at + waited_s
            return _Measure(rate, min(max(UNSURE, (opened.at - shut_at) / (shut_at - began)), ROUGHEST))
        rate = self.history.rate(opened, 4 * weight, max(SHORTEST_WINDOW_S, opened.at - first.at))
        # A provider that counts refused requests lets nothing through while they are on their way.
        rate = max(rate, self._recent(opened), self.history.rate(first, 0, SHORTEST_WINDOW_S) / 2)
        return _Measure((1 - WIDE_MARGIN) * min(rate, self.memory / SHORTEST_WINDOW_S), UNSURE)

    def _locked_out(self, first: Mark, accepted: float) -> _Measure:
        """The wait is a penalty, and says nothing of the rate. Go by the traffic before it."""
        self.window_s = SHORTEST_WINDOW_S
        if self.climbing:
            return _Measure(
                (1 - WIDE_MARGIN) * self.history.rate(first, min(PASSED * self.memory, accepted)), SURE
            )
        cut = LOCKED_CUTS[accepted > PASSED * self.memory]
        return _Measure(max(1 - cut, 1 - self.memory / accepted) * self.stretch.start.rate_to(first), SURE)

    def _too_fast(self, pace: float, last: Mark, opened: Mark, weight: int) -> _Measure:
        """Refused before a climb. A bucket refilled in our last pause, so that counts; for a window, not."""
        stretch, accepted = self.stretch, max(1, last.count - self.stretch.start.count)
        sending_s = max(opened.at - stretch.start.at, 1e-3)
        paused_s = min(stretch.start.at - stretch.full_at, SHORTEST_WINDOW_S)
        low, high = accepted / (sending_s + paused_s), min(accepted / sending_s, (1 - MARGIN) * pace)
        if accepted < self.memory / 2:
            # It was still full. What it let through is a bucket's rate, but a window frees permits as
            # unevenly as they were spent. So start there, and return to the mean of the last memory's worth.
            measured = accepted > FEWEST / 2 * weight
            rate = max(
                self._recent(opened), math.sqrt(low * high) * (measured and sending_s > SHORTEST_WINDOW_S)
            )
            low = max(low * measured, stretch.trouble.rate_to(last))
            return _Measure(rate, min(max(pace / rate - 1, LIKELY), UNSURE), low, early=True)
        if (1 - UNSURE) * pace < self.safe < (1 - MARGIN) * pace:  # a climb read too high: go back
            return _Measure(self.safe, SURE, early=True)
        if stretch.refused_early:  # twice running, as a bucket would
            return _Measure(min(max(low, (1 - UNSURE) * high), high), min(pace / low - 1, UNSURE), early=True)
        rate = min(max(math.sqrt(low * high), (1 - CUT) * high), high)
        return _Measure(rate, min(pace / rate - 1, LIKELY), early=not self.climbing)

    def _at_least_safe(self, found: _Measure, pace: float, last: Mark) -> _Measure:
        """Never go under a rate that was kept up for long, unless that too has been refused."""
        if pace <= self.safe * (1 + MARGIN):
            self.safe = 0.0
        if last.count - self.stretch.start.count > 2 * max(self.memory, FEWEST):
            kept_up = Mark(self.stretch.full_at, self.stretch.start.count).rate_to(last)
            self.safe = max(self.safe, min(kept_up, found.rate))
        if min(found.rate, found.low or math.inf) >= self.safe:
            return found
        return _Measure(self.safe, min(found.doubt, LIKELY), early=found.early)

    def _next_plan(
        self, found: _Measure, stop: Stop, end: Ending, last: Mark, waited_s: float, refused: int
    ) -> Plan:
        # Waiting for a window loses nothing, since its permits have been used.
        lost_s = end.probed_at - stop.since if self.penalty.proven or waited_s <= WAIT_S else 0
        cost = REFUSAL_COST * end.weight * refused + lost_s * self.estimate
        if found.doubt == UNKNOWN:
            cost = min(cost, self.memory / 2)
        fewest = 1 if self.penalty.possible_s else FEWEST  # a penalty keeps the slope gentle by itself
        step = max(self.memory, fewest * end.weight, self.estimate * max(stop.lag_s, SHORTEST_WINDOW_S))
        # Each measurement that agrees only halves the doubt, so an estimate that moved is soon tested.
        doubt = found.doubt if self.penalty.proven else max(found.doubt, min(self.plan.doubt / 2, LIKELY))
        plan = Plan(cost, max(doubt, SURE), step)
        if 0 < found.low < (1 - MARGIN) * self.estimate:
            # A window forgets its filling in about the time that the filling took.
            filling_s = max(end.at - self.history.back(last, self.memory, 0).at, SHORTEST_WINDOW_S)
            plan.return_s = min(
                RETURN * abs(last.at - self.stretch.trouble.at) + 2 / found.low, filling_s / 2
            )
            plan.low = min((1 - MARGIN) * max(found.low, end.weight / plan.return_s), self.estimate)
        return plan


class Explorer(Struct, omit_defaults=True):
    """Traffic for the diagnosis, in place of hold and climb: a rest of random length, a burst until refused.

    What a burst gets through tells providers apart. A bucket gives in proportion to the rest, a fixed window
    gives all or nothing by the clock, and a sliding window gives back what was spent a window ago.
    """

    rate: float = 0.0  # the pace at which a burst starts; it then doubles with each window
    starts_at: float = 0.0
    rest_s: float = 1.0  # about as long as the provider takes to forget
    memory: float = 0.0
    first: Mark = Mark()  # the first refusal
    last: Mark = Mark()  # and the latest

    def pace(self, now: float) -> float:
        doubling_s = max(self.rest_s, FEWEST / 2 / self.rate)
        return min(self.rate * 2.0 ** min(max(0.0, now - self.starts_at) / doubling_s, FEWEST), FASTEST)

    def achieved(self) -> float:
        """The rate accepted since the first refusal, rests included: the limit is no lower."""
        return self.first.rate_to(self.last) if self.last.at > self.first.at + self.rest_s else 0.0

    def rest(self, refusal: Mark, now: float, chance: float) -> None:
        """A burst was refused, and a probe has since been accepted. Plan the next."""
        if refusal.at > self.last.at:
            accepted = refusal.count - self.last.count
            drive = OVERDRIVE if accepted > SMALLEST_BURST else 1 - CUT
            self.rate = max(drive * self.last.rate_to(refusal), self.rate / SPAN, SLOWEST)
            self.rest_s *= SHORTER_REST if accepted > self.memory / 2 else LONGER_REST
            self.rest_s = min(max(SHORTEST_WINDOW_S, self.rest_s), LONGEST_REST_S)
        self.last, self.starts_at = refusal, now + chance * self.rest_s
