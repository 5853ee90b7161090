"""When the next request of an account may start. Pure: it is given the time, and waits for nothing.

A caller asks `ready_at`, calls `take` once that time has come, and hands the reply to `observe`. The pace is
the lowest of the stated rate, the headers' rate and the learned rate. Permits are numbered by the account's
running total of weight, so a reply shows whether its request was sent before or after a stop.
"""

import math
import random
from typing import Literal

from msgspec import Struct, field

from querymill.stages.limit.concurrency import Flight
from querymill.stages.limit.counters import Counter, read_counters
from querymill.stages.limit.headers import Signals
from querymill.stages.limit.learner import COLD_RATE, FASTEST, Ending, Explorer, Learner, Mark
from querymill.stages.limit.rates import HEADER_SHARE, TRANSIT_S, Policy
from querymill.stages.limit.refusals import FIRST_PAUSE_S, Crowding, Overload, Stop, Strays
from querymill.stages.limit.tokens import Reservation, SlidingLog, Tokens

LONGEST_BACKOFF_S = 60.0
# A late start does not delay the next, or timers and a busy machine would cost a share of the rate. That
# holds for up to half a gap, within these bounds, and not for a start so late that there was no demand.
LEAST_SLACK_S, MOST_SLACK_S, TOO_LATE_S = 0.005, 0.02, 0.1
COLD_JITTER_S = 0.2
PAUSE_JITTER = 0.02  # so that machines that share no state do not probe in step
IDLE_S = 2.0  # or two gaps, or three round trips, if longer
STALE_S = 3600.0  # after this long without a request, what was learned is open to doubt
OUTAGE_S = 8.0  # nothing but 503s for this long is no rate limit
CLOCK_STEP_S = 60.0  # a clock that goes back by more has been set
LEEWAY = 1.1  # the learner may pass the other limits by so much, so that it is they that bind
SLOWED = 0.9  # of a rate that was kept up: a refusal under this is a surprise


class Permit(Struct, frozen=True):
    """A granted start. It comes back with the reply."""

    at: float
    weight: int
    number: int = 0  # the account's running total of weight, with this permit
    in_flight: int = 0
    pace: float = 0.0  # that held it back, which shows demand for more; 0 if it did not have to wait
    tokens: Reservation | None = None


class Feedback(Struct, frozen=True):
    """What became of a permit."""

    permit: Permit
    at: float  # when the reply, or the failure, arrived
    verdict: Literal["accepted", "throttled", "overloaded", "unknown"]
    signals: Signals
    size: int = 0  # of the reply, in bytes
    tokens: int | None = None  # that a language model says it used


class Schedule(Struct, omit_defaults=True):
    """Even gaps, as in a GCRA: each start is due one gap after the last, and idleness earns no burst."""

    last_at: float = 0.0
    last_weight: int = 0
    log: SlidingLog = field(default_factory=SlidingLog)  # gaps alone do not keep batches under a stated rate
    batch_at: float = 0.0

    def due(self, policy: Policy, gap: float, weight: int) -> float:
        due, ceiling = self.last_at + gap, policy.ceiling
        if not ceiling or (weight == 1 and self.last_at - self.batch_at > 2 * ceiling.period_s):
            return due
        margin_s = min((1 - policy.headroom) / 2 * ceiling.period_s, TRANSIT_S) + _most_slack(policy)
        return max(due, self.log.blocking(weight, ceiling.count) + ceiling.period_s + margin_s)

    def book(self, policy: Policy, now: float, due: float, weight: int) -> bool:
        """Returns whether the request had to wait."""
        late, half_gap = now - due, (due - self.last_at) / 2
        waited = not self.last_weight or late <= max(half_gap, MOST_SLACK_S)
        slack = min(max(half_gap, LEAST_SLACK_S), _most_slack(policy))
        self.last_at = now - min(late, slack) if 0 < late < TOO_LATE_S else now
        self.last_weight = weight
        if policy.ceiling:
            self.log.add(now, weight, policy.ceiling.period_s)
            self.batch_at = now if weight > 1 else self.batch_at
        return waited


class Pacer(Struct, omit_defaults=True):
    """The pacing state of one account, shared by every process that uses the account."""

    paused_until: float = 0.0  # nothing starts before it
    sent: int = 0  # running totals of weight
    refused: int = 0
    resumed: int = 0  # refusals of permits up to this one belong to a stop that is over
    learned_under: float = 0.0  # the highest stated rate that has been refused
    stop: Stop | None = None
    schedule: Schedule = field(default_factory=Schedule)
    tokens: Tokens = field(default_factory=Tokens)
    counters: dict[int, Counter] = field(default_factory=dict, name="gauges")  # by their limits
    learner: Learner = field(default_factory=Learner)
    explorer: Explorer | None = None  # from the first refusal under `Policy.explore`
    strays: Strays = field(default_factory=Strays)
    overload: Overload = field(default_factory=Overload)
    crowding: Crowding = field(default_factory=Crowding)
    flight: Flight = field(default_factory=Flight)

    def ready_at(self, policy: Policy, now: float, weight: int, tokens: int = 0) -> float:
        """The earliest start for a request of this weight. Always finite; feedback may move it."""
        if now < self.schedule.last_at - CLOCK_STEP_S:  # no stored time means anything
            return now
        ready = max(self._due(policy, weight), self.paused_until)
        if tokens:
            ready = max(ready, self.tokens.ready_at(policy, tokens))
        if self.stop:
            ready = max(ready, self.stop.next_probe_at)
        elif policy.explore:
            ready = max(ready, self.explorer.starts_at if self.explorer else 0.0)
        elif self._heeds_headers(policy):
            for counter in self.counters.values():
                ready = max(ready, counter.ready_at(self.sent + weight))
        return ready

    def take(self, policy: Policy, now: float, weight: int, in_flight: int, tokens: int = 0) -> Permit:
        """Book a start. Call it only once `ready_at` has come. `in_flight` counts the caller's others."""
        if self.stop and self.stop.silence_accepts:
            self._resume(
                policy, self.stop, Permit(self.schedule.last_at, self.schedule.last_weight, self.sent), now
            )
        due, here = self._due(policy, weight), Mark(now, self.sent - self.refused)
        self._keep_time(here, due)
        if not policy.explore:
            self.explorer = None
        elif not self.explorer and self.learner.estimate:
            # Exploring begins with a ramp, which shows how much the provider holds.
            self._forget(self.learner.estimate / 2)
        pace = self.learner.rate or _starting_rate(policy, weight)
        waited = self.schedule.book(policy, now, due, weight)
        self.sent += weight
        if self.stop:
            self.stop.probing(now, self.flight.latency_s)
        elif self._learned(policy):
            allowed = self._allowed(policy)
            self.strays.passed(climbing=self.learner.climbing and self.learner.rate < allowed)
            if waited and not self.explorer and not self.overload.cap:
                self.learner.advance(weight, here, LEEWAY * allowed)
        else:
            self.strays.passed(climbing=False)
        reserved = self.tokens.reserve(policy, now, tokens) if tokens else None
        return Permit(now, weight, self.sent, in_flight, pace * waited, reserved)

    def observe(self, policy: Policy, feedback: Feedback) -> None:
        """Learn from one reply."""
        permit, verdict, signals = feedback.permit, feedback.verdict, feedback.signals
        if permit.number > self.sent:  # granted by a state that has since been lost
            permit = Permit(permit.at, permit.weight)
        self._read_headers(policy, permit, feedback)
        if self.stop and permit.number == self.sent:
            self.stop.probe_answered()
        for_tokens = permit.tokens and self.tokens.settle(
            policy,
            permit.tokens,
            feedback.tokens,
            signals.tokens,
            feedback.at,
            refused=verdict == "throttled",
        )
        if for_tokens:  # it says nothing of the rate of requests
            self.refused += permit.weight
        elif verdict == "accepted":
            self.flight.answered(permit.in_flight, permit.at, feedback.at, feedback.size)
            self._accepted(policy, permit, feedback.at)
        elif verdict == "throttled" or (verdict == "overloaded" and self.overload.trusted):
            self._refused(policy, permit, feedback)
        elif verdict == "overloaded" and self.flight.replies and signals.retry_after_s is None:
            self.overload.overloaded(permit.number, permit.weight, permit.at, self.sent, self._pace(policy))
        elif verdict == "unknown":
            self.flight.timed_out(permit.in_flight, permit.at, feedback.at, policy)
        wait = signals.retry_after_s
        if wait is not None and verdict != "accepted" and (wait or verdict == "throttled"):
            self.paused_until = max(self.paused_until, feedback.at + wait)
            if (
                not self.stop and self.paused_until > self.schedule.last_at
            ):  # this pause too ends with a probe
                self.stop = Stop(since=permit.at, heard_at=feedback.at, refused_at=permit.at, sent=self.sent)

    def hold(self, until: float) -> None:
        self.paused_until = max(self.paused_until, until)

    def rate(self, policy: Policy) -> float | None:
        """Permits a second as now paced, or None when unpaced."""
        pace = self._pace(policy)
        return pace if pace < math.inf else None

    def paused(self, now: float) -> bool:
        """Whether it waits for a pause to end, or for a probe's reply."""
        return self.paused_until > now or self.stop is not None

    def limit(self) -> float | None:
        """The provider's limit as learned so far, in permits a second."""
        limits = [counter.limit for counter in self.counters.values() if counter.limit]
        if self.learner.estimate and not self.crowding.cap:
            limits.append(self.learner.limit())
        return min(limits, default=None)

    def concurrency(self, policy: Policy) -> int:
        """How many requests one process may have in flight now."""
        cap = self.flight.cap(policy)
        return min(cap, self.crowding.cap or cap, self.crowding.stated or cap)

    def max_weight(self, policy: Policy, share: float = 0.1) -> int | None:
        """This share of what the limit admits at once, where that is known."""
        sizes = [policy.ceiling.count] if policy.ceiling else []
        if self._learned(policy):
            sizes.append(self.learner.memory)
        if not policy.unlimited or sizes:
            sizes += [size for size in self.counters if size]
        return min(int(min(sizes) * share) + 1, max(1, int(min(sizes)))) if sizes else None

    def _learned(self, policy: Policy) -> bool:
        """Whether the estimate applies. A stated rate gets the benefit of the doubt until it is refused."""
        return self.learner.estimate > 0 and _stated(policy) <= self.learned_under

    def _heeds_headers(self, policy: Policy) -> bool:
        return bool(self.counters) and not policy.explore and (not policy.unlimited or self._learned(policy))

    def _allowed(self, policy: Policy) -> float:
        """The pace that the settings, the headers and a trial of 503s allow."""
        pace = policy.ceiling.per_second * policy.headroom if policy.ceiling else math.inf
        pace = min(pace, self.overload.cap or pace)
        if self._heeds_headers(policy):
            for counter in self.counters.values():
                if counter.limit:
                    pace = min(pace, HEADER_SHARE * counter.limit)
        return pace

    def _pace(self, policy: Policy) -> float:
        pace, learned = self._allowed(policy), self._learned(policy)
        if learned and policy.explore and self.explorer:
            return min(pace, self.explorer.pace(self.schedule.last_at))
        if learned or not _stated(policy):
            pace = min(pace, self.learner.rate or _starting_rate(policy, self.schedule.last_weight or 1))
        return pace * (1 - self.strays.trim)

    def _due(self, policy: Policy, weight: int) -> float:
        gap = self.schedule.last_weight / self._pace(policy)
        if gap and not (self.learner.rate or _stated(policy) or policy.lowest_plan):
            gap += COLD_JITTER_S * _chance(self.schedule.last_at)
        return self.schedule.due(policy, gap, weight)

    def _keep_time(self, here: Mark, due: float) -> None:
        """Note a start in the learner's history, which begins again after idleness."""
        idle_s = here.at - max(due, self.paused_until)
        for counter in self.counters.values():
            idle_s = min(idle_s, here.at - counter.refill_at)
        if here.at < self.schedule.last_at - CLOCK_STEP_S:
            self.paused_until, self.counters, idle_s = 0.0, {}, math.inf
            self.schedule, self.tokens = Schedule(), Tokens()
        if idle_s > STALE_S:
            self.stop, self.resumed, self.explorer, self.flight = None, self.sent, None, Flight()
            self.counters = {size: each for size, each in self.counters.items() if each.refill_at > here.at}
            self.overload = self.overload if self.overload.trusted else Overload()
            self.tokens, self.crowding.stated = Tokens(stated=self.tokens.stated), 0
            self.learner.doubt()
        if self.stop:
            return
        if idle_s > STALE_S or idle_s > max(
            IDLE_S, 2 * (due - self.schedule.last_at), 3 * self.flight.latency_s
        ):
            self.learner.restart(here)
        else:
            self.learner.note(here)

    def _forget(self, rate: float) -> None:
        """Ramp again, from this pace."""
        self.learner, self.explorer = Learner(), None
        self.learner.restart(self._here())
        self.learner.ramp_from(max(rate, COLD_RATE))

    def _here(self) -> Mark:
        return Mark(self.schedule.last_at, self.sent - self.refused)

    def _read_headers(self, policy: Policy, permit: Permit, feedback: Feedback) -> None:
        self.crowding.stated = feedback.signals.most_in_flight or self.crowding.stated
        if feedback.signals.windows:
            pace = min(self._pace(policy), FASTEST)
            self.counters = read_counters(
                self.counters,
                feedback.signals.windows,
                permit.number,
                permit.weight,
                permit.at,
                feedback.at,
                pace,
            )
            if self.counters and all(each.stated for each in self.counters.values()):
                self.learner.ramp_from(min(each.limit for each in self.counters.values()))

    def _accepted(self, policy: Policy, permit: Permit, now: float) -> None:
        self.learner.ramp_from(self.overload.cap)
        self.overload.accepted(permit.number)
        if self.stop:
            if permit.number > self.stop.sent:
                self._resume(policy, self.stop, permit, now)
        elif permit.number > self.resumed:
            self.crowding.accepted(permit.in_flight)
            if permit.pace and not (self.learner.estimate or self.overload.cap or _stated(policy)):
                most = LEEWAY * self._allowed(policy)
                self.learner.ramp(permit.weight, permit.pace, self.flight.latency_s, self._here(), most)

    def _refused(self, policy: Policy, permit: Permit, feedback: Feedback) -> None:
        if permit.number <= self.resumed:
            return
        self.refused += permit.weight
        stop, by_503 = self.stop, feedback.verdict == "overloaded"
        if stop and permit.number <= stop.sent:
            stop.add(permit.at, feedback.at)
            return
        if stop:
            stop.probe_refused(permit.at, feedback.at, by_503=by_503)
            if permit.in_flight <= self.crowding.cap // 2 and not feedback.signals.too_concurrent:
                self.crowding.dismiss()
        elif not (stop := self._begin_stop(policy, permit, feedback)):
            return
        self.stop, stop.sent = stop, self.sent
        if (
            stop.by_503 and permit.at - stop.since > OUTAGE_S
        ):  # from here on it is the circuit breaker's business
            self.stop, self.resumed = None, self.sent
            self.overload.dismiss()
        elif feedback.signals.retry_after_s is None:
            least_s = self.learner.first_pause_s() if self._learned(policy) else FIRST_PAUSE_S
            pause_s = stop.pause_s(feedback.at, least_s, LONGEST_BACKOFF_S)
            pause_s *= 1 + PAUSE_JITTER * _chance(feedback.at)
            self.hold(feedback.at + min(pause_s, OUTAGE_S / 2 if by_503 else policy.max_pause_s))

    def _begin_stop(self, policy: Policy, permit: Permit, feedback: Feedback) -> Stop | None:
        """Judge a first refusal. Returns None for one that is no reason to stop."""
        learner, pace, by_503 = self.learner, self._pace(policy), feedback.verdict == "overloaded"
        if not by_503:  # a provider that says 429 means something else by 503
            self.overload.dismiss()
        elif not self.overload.still_trusted(slowed=pace < SLOWED * learner.safe):
            self._forget(learner.rate)
            return None
        told_s, named = feedback.signals.retry_after_s or 0.0, feedback.signals.too_concurrent
        believed = named or by_503 or policy.explore or self._believes(policy, permit, told=bool(told_s))
        suspect = named or ((believed or self.crowding.cap) and told_s <= max(1, self.flight.latency_s))
        if suspect and self.crowding.explains(permit.in_flight, named):
            learner.doubt()
            pace = 0.0
        elif not believed and not told_s:
            return None
        count, plan = permit.number - self.refused, policy.lowest_plan
        if (
            plan
            and not (told_s or learner.estimate or by_503)
            and pace
            and learner.ramped(count) >= plan.count
        ):
            told_s = plan.period_s  # a higher plan has the same window, so there is no need to probe for it
            self.hold(feedback.at + told_s)
        lag_s = max(0.0, feedback.at - permit.at)
        return Stop(
            permit.at, feedback.at, permit.at, count, min(pace, FASTEST), told_s, lag_s, believed, by_503
        )

    def _believes(self, policy: Policy, permit: Permit, told: bool) -> bool:
        """Whether a refusal shows a limit, or may be a stray."""
        learner, learned = self.learner, self._learned(policy)
        if self._pace(policy) == math.inf:  # there is no pace to trim
            return True
        ours = (learned or not _stated(policy)) and learner.rate < self._allowed(policy)  # the learner's pace
        return self.strays.believes(
            self.sent,
            permit.weight,
            expected=ours and learner.expects_refusal,
            probing=ours and learned and learner.rate >= learner.estimate,
            told=told,
        )

    def _resume(self, policy: Policy, stop: Stop, probe: Permit, now: float) -> None:
        """A probe was accepted, so the stop is over."""
        self.stop, self.resumed = None, self.sent
        if not (stop.pace and stop.believed):
            return
        refusal = Mark(stop.refused_at, probe.number - probe.weight - self.refused)
        if policy.explore and self.explorer:
            self.explorer.rest(refusal, probe.at, _chance(probe.at))
            if achieved := self.explorer.achieved():
                self.learner.adopt(achieved, refusal)
            return
        learner = self.learner
        if learner.estimate and not self._learned(policy):  # it was learned under a lower stated rate
            learner.adopt(0.0, None)
        self.learned_under = max(self.learned_under, _stated(policy))
        in_hold = learner.conclude(
            stop, Ending(refusal.count, probe.at, now, probe.weight, self.strays.stopped())
        )
        alone = stop.refused + stop.probes <= 2 and in_hold
        if stop.told_s and (earlier := self.strays.falls.add(stop.pace, probe.number, alone=alone)):
            self.strays.tolerate(earlier.share)
            learner.return_to(earlier.pace)
        if policy.explore:
            rest_s = max(learner.window_s, learner.memory / learner.estimate)
            self.explorer = Explorer(
                learner.estimate, now + rest_s / 2, rest_s, learner.memory, refusal, refusal
            )


def _starting_rate(policy: Policy, weight: int) -> float:
    return policy.lowest_plan.per_second * policy.headroom if policy.lowest_plan else COLD_RATE * weight


def _stated(policy: Policy) -> float:
    return policy.ceiling.per_second if policy.ceiling else FASTEST if policy.unlimited else 0.0


def _most_slack(policy: Policy) -> float:
    """Catching up on late starts comes out of the headroom, never out of the ceiling."""
    spare_s = (1 - policy.headroom) * policy.ceiling.period_s if policy.ceiling else math.inf
    return max(0.0, min(MOST_SLACK_S, spare_s))


def _chance(seed: float) -> float:
    """Uniform on [0, 1), and the same again when a transaction is run again."""
    return random.Random(seed).random()
