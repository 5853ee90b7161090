"""When the next request of an account may start. Pure: it is given the time, and waits for nothing."""

import math
import random
from typing import Literal

from msgspec import Struct, field

from querymill.stages.limit.concurrency import Flight
from querymill.stages.limit.counters import Gauge
from querymill.stages.limit.explorer import Explorer
from querymill.stages.limit.headers import Signals
from querymill.stages.limit.learner import COLD_RATE, FASTEST, Learner, Stop
from querymill.stages.limit.rates import HEADER_SHARE, TRANSIT_S, Policy
from querymill.stages.limit.refusals import Crowding, Overload, Strays
from querymill.stages.limit.tokens import Reservation, SlidingLog, Tokens
from querymill.stages.limit.trail import Mark

# A late start does not delay the next, or timers and a busy machine would cost a share of the rate. That
# holds for up to half a gap, within these bounds.
LEAST_SLACK_S, MOST_SLACK_S = 0.005, 0.02
COLD_JITTER_S = 0.2
LONGEST_BACKOFF_S = 60.0
_IDLE_S = 2.0
_STALE_S = 3600.0  # after this long without a request, what was learned is open to doubt
_OUTAGE_S = 8.0  # nothing but 503s for this long is no rate limit
_CLOCK_STEP_S = 60.0
_MOST_GAUGES = 3


class Permit(Struct, frozen=True):
    """A granted start. It comes back with the reply, so that stale replies can be told from fresh ones."""

    at: float
    weight: int
    number: int = 0  # the account's running total of weight, with this permit
    in_flight: int = 0
    waited: bool = False  # the pace held it back, so there is demand for more
    tokens: Reservation | None = None


class Feedback(Struct, frozen=True):
    """What became of a permit."""

    permit: Permit
    at: float  # when the reply, or the failure, arrived
    verdict: Literal["accepted", "throttled", "overloaded", "unknown"]
    signals: Signals
    size: int = 0  # of the reply, in bytes
    tokens: int | None = None  # that a language model says it used


class Block(Struct, omit_defaults=True):
    """One burst of refusals, from the first until a probe is accepted."""

    since: float = 0.0
    refused_at: float = 0.0  # when the last refused request started
    pace: float = 0.0  # what was refused; 0 if the burst says nothing about the rate
    refused: int = 0
    by_503: bool = False
    sent: int = 0  # permits with a higher number are probes
    probe_lost_at: float = 0.0  # when to give up on the probe that is out
    probe: Permit | None = None  # one that is taken as accepted if no refusal has come by then
    doubted: float = 0.0  # the pace, while the burst is one refusal that may be a stray
    count: int = 0  # the permits accepted before it
    told_s: float = 0.0  # the wait that its first refusal asked for


class Pacer(Struct, omit_defaults=True):
    """The pacing state of one account, shared by every process that uses the account."""

    paused_until: float = 0.0  # the end of a pause; nothing starts before it
    last_at: float = 0.0
    last_weight: int = 0
    sent: int = 0  # running totals of weight
    refused: int = 0
    heard: int = 0  # the newest permit that was accepted
    resumed: int = 0  # refusals of permits up to this one belong to a burst that is over
    block: Block | None = None
    latency_s: float = 0.0
    refusal_s: float = 0.0  # how long a refusal takes to arrive
    learned_under: float = 0.0  # the highest stated rate that has been refused
    gauges: dict[int, Gauge] = {}  # by the counter's limit
    log: SlidingLog = field(default_factory=SlidingLog)
    batch_at: float = 0.0
    tokens: Tokens = field(default_factory=Tokens)
    learner: Learner = field(default_factory=Learner)
    overload: Overload = field(default_factory=Overload)
    crowding: Crowding = field(default_factory=Crowding)
    strays: Strays = field(default_factory=Strays)
    flight: Flight = field(default_factory=Flight)
    explorer: Explorer | None = None  # from the first refusal under `Policy.explore`

    def ready_at(self, policy: Policy, now: float, weight: int, tokens: int = 0) -> float:
        """The earliest start for a request of this weight. Always finite; feedback may move it."""
        if now < self.last_at - _CLOCK_STEP_S:  # the clock was set back, so no stored time means anything
            return now
        ready = max(self._due(policy, weight), self.paused_until)
        if tokens:
            ready = max(ready, self.tokens.ready_at(policy, tokens))
        if self.block:
            ready = max(ready, self.block.probe_lost_at)
        elif policy.explore:
            ready = max(ready, self.explorer.starts_at if self.explorer else 0.0)
        elif self._heeds_headers(policy):
            for gauge in self.gauges.values():
                ready = max(ready, gauge.ready_at(self.sent + weight))
        return ready

    def take(self, policy: Policy, now: float, weight: int, in_flight: int, tokens: int = 0) -> Permit:
        """Book a start. Call it only once `ready_at` has come. `in_flight` counts the caller's others."""
        if self.block and self.block.probe:
            self._resume(policy, self.block, self.block.probe)
        due = self._due(policy, weight)
        late, gap = now - due, due - self.last_at
        idle_s = now - max(due, self.paused_until, *(gauge.refill_at for gauge in self.gauges.values()))
        here = Mark(now, self.sent - self.refused)
        if not self.sent or now < self.last_at - _CLOCK_STEP_S:
            self.paused_until, self.gauges, self.log, self.tokens = 0.0, {}, SlidingLog(), Tokens()
            self._wake(here, math.inf)
        elif idle_s > _STALE_S or (idle_s > max(_IDLE_S, 2 * gap, 3 * self.latency_s) and not self.block):
            self._wake(here, idle_s)
        elif not self.block:
            self.learner.note(here)
        if policy.explore and not self.explorer and self.learner.estimate:
            # Exploring begins with a ramp, which shows how much the enforcer holds.
            self.learner = Learner(rate=max(self.learner.estimate / 2, COLD_RATE), marks=(here,))
        elif not policy.explore:
            self.explorer = None
        slack = min(max(gap / 2, LEAST_SLACK_S), _most_slack(policy))
        self.last_at = now - min(late, slack) if 0 < late < 5 * MOST_SLACK_S else now
        self.last_weight = weight
        self.sent += weight
        if policy.ceiling:
            self.log.add(now, weight, policy.ceiling.period_s)
            self.batch_at = now if weight > 1 else self.batch_at
        waited = self.sent == weight or late <= max(gap / 2, MOST_SLACK_S)
        permit = Permit(
            now,
            weight,
            self.sent,
            in_flight,
            waited,
            self.tokens.reserve(policy, now, tokens) if tokens else None,
        )
        if self.block:
            self.block.probe_lost_at = now + max(5.0, 4 * self.latency_s)
            if self.refusal_s and (silence_s := 1.5 * self.refusal_s + MOST_SLACK_S) < self.latency_s:
                self.block.probe, self.block.probe_lost_at = permit, now + silence_s
        else:
            self.strays.passed(
                self.learner.climbing and self.learner.rate < self._allowed(policy) and self._learned(policy)
            )
            if waited and self._learned(policy) and not self.explorer and not self.overload.cap:
                self.learner.advance(weight, here, 1.1 * self._allowed(policy))
        return permit

    def observe(self, policy: Policy, feedback: Feedback) -> None:
        """Learn from one reply."""
        permit, verdict = feedback.permit, feedback.verdict
        if permit.number > self.sent:  # granted by a state that has since been lost
            permit = Permit(permit.at, permit.weight)
        if permit.tokens:
            refused = verdict == "throttled"
            if refused or feedback.tokens is not None:
                self.tokens.settle(
                    policy, permit.tokens, 0 if refused else feedback.tokens or 0, refused=refused
                )
            if self.tokens.compare(
                policy, permit.tokens, feedback.signals.tokens, feedback.at, refused=refused
            ):
                verdict, self.refused = "unknown", self.refused + permit.weight
        if feedback.signals.windows:
            self._read_counters(policy, permit, feedback)
        if self.block and permit.number == self.sent:
            self.block.probe, self.block.probe_lost_at = None, 0.0
        if verdict == "accepted":
            self.flight.answered(permit.in_flight, permit.at, feedback.at, feedback.size)
            self._accepted(policy, permit, feedback.at)
        elif verdict == "throttled" or (verdict == "overloaded" and self.overload.trusted):
            self._refused(policy, permit, feedback)
        elif verdict == "overloaded" and self.heard and feedback.signals.retry_after_s is None:
            self.overload.overloaded(permit.number, permit.weight, permit.at, self.sent, self._pace(policy))
        elif verdict == "unknown":
            self.flight.timed_out(permit.in_flight, permit.at, feedback.at, policy)
        wait = feedback.signals.retry_after_s
        if wait is not None and verdict != "accepted" and (wait or verdict == "throttled"):
            self.paused_until = max(self.paused_until, feedback.at + wait)
            if not self.block and self.paused_until > self.last_at:
                self.block = Block(since=permit.at, refused_at=permit.at, sent=self.sent)

    def rate(self, policy: Policy) -> float | None:
        """Permits a second as now paced, or None when unpaced."""
        pace = self._pace(policy)
        return pace if pace < math.inf else None

    def paused(self, now: float) -> bool:
        """Whether it waits for a refusal's pause to end, or for a probe's reply."""
        return self.paused_until > now or self.block is not None

    def limit(self) -> float | None:
        """The provider's limit as learned so far, in permits a second."""
        limits = [gauge.limit for gauge in self.gauges.values() if gauge.limit]
        if self.learner.estimate and not self.crowding.cap:
            limits.append(max(self.learner.estimate, self.learner.sustained()))
        return min(limits, default=None)

    def concurrency(self, policy: Policy) -> int:
        """How many requests one process may have in flight now."""
        cap = self.flight.cap(policy)
        return min(cap, self.crowding.cap or cap)

    def max_weight(self, policy: Policy, share: float = 0.1) -> int | None:
        """This share of what the limit admits at once, where that is known."""
        sizes = [policy.ceiling.count] if policy.ceiling else []
        if self._learned(policy):
            sizes.append(self.learner.memory)
        if not policy.unlimited or sizes:
            sizes += [size for size in self.gauges if size]
        return min(int(min(sizes) * share) + 1, max(1, int(min(sizes)))) if sizes else None

    def _learned(self, policy: Policy) -> bool:
        """Whether the estimate applies. A stated rate gets the benefit of the doubt until it is refused."""
        return self.learner.estimate > 0 and _stated(policy) <= self.learned_under

    def _heeds_headers(self, policy: Policy) -> bool:
        return bool(self.gauges) and not policy.explore and (not policy.unlimited or self._learned(policy))

    def _allowed(self, policy: Policy) -> float:
        """The pace that the settings and the headers allow."""
        pace = policy.ceiling.per_second * policy.headroom if policy.ceiling else math.inf
        pace = min(pace, self.overload.cap or pace)
        if self._heeds_headers(policy):
            for gauge in self.gauges.values():
                if gauge.limit:
                    pace = min(pace, HEADER_SHARE * gauge.limit)
        return pace

    def _pace(self, policy: Policy) -> float:
        pace, learner = self._allowed(policy), self.learner
        if not self._learned(policy):
            return (pace if _stated(policy) else min(pace, learner.rate)) * (1 - self.strays.trim)
        if policy.explore and self.explorer:
            return min(pace, self.explorer.pace(self.last_at))
        if self.refusal_s and not self.block and not learner.safe:
            # Back from a pause, gather speed only as fast as refusals can tell that the estimate is too high.
            pace = min(pace, (2 + self.sent - self.resumed) / min(self.refusal_s, 0.25))
        return min(pace, learner.rate) * (1 - self.strays.trim)

    def _due(self, policy: Policy, weight: int) -> float:
        if not self.sent:
            return 0.0
        gap = self.last_weight / self._pace(policy)
        if not _stated(policy) and self.learner.cold:
            cold = 1 / COLD_RATE + COLD_JITTER_S * (self.last_at * 7919.77 % 1)  # for a request of any weight
            gap = max(cold, self.last_weight / self._allowed(policy))
        if policy.ceiling and (weight > 1 or self.last_at - self.batch_at < 2 * policy.ceiling.period_s):
            full_at = self.log.blocking(weight, policy.ceiling.count)
            margin_s = min((1 - policy.headroom) / 2 * policy.ceiling.period_s, TRANSIT_S) + _most_slack(
                policy
            )
            gap = max(gap, full_at + policy.ceiling.period_s + margin_s - self.last_at)
        return self.last_at + gap

    def _wake(self, here: Mark, idle_s: float) -> None:
        if idle_s > _STALE_S:
            self.block, self.resumed = None, self.sent
            self.gauges = {size: gauge for size, gauge in self.gauges.items() if gauge.refill_at > here.at}
            self.overload = self.overload if self.overload.trusted else Overload()
            self.explorer, self.flight = None, Flight()
            self.learner.doubt()
        self.learner.restart(here)

    def _read_counters(self, policy: Policy, permit: Permit, feedback: Feedback) -> None:
        windows = [window for window in feedback.signals.windows if window.kind == "rate"][:_MOST_GAUGES]
        if not windows or any(gauge.number >= permit.number for gauge in self.gauges.values()):
            return
        pace = min(self._pace(policy), FASTEST)
        self.gauges = {window.limit or 0: self.gauges.get(window.limit or 0) or Gauge() for window in windows}
        for window in windows:
            if window.limit and window.window_s:
                pace = min(pace, window.limit / window.window_s)
            gauge = self.gauges[window.limit or 0]
            if gauge.number < permit.number:
                gauge.read(window, permit.number, permit.weight, permit.at, feedback.at, pace)
        if not self.learner.estimate and all(window.limit and window.window_s for window in windows):
            self.learner.rate = max(self.learner.rate, min(gauge.limit for gauge in self.gauges.values()))

    def _accepted(self, policy: Policy, permit: Permit, now: float) -> None:
        took = max(0.0, now - permit.at)
        self.latency_s += (took - self.latency_s) * (0.1 if self.heard else 1)
        self.heard = max(self.heard, permit.number)
        if self.overload.cap and not self.learner.estimate:  # the ramp goes on from the pace of the trial
            self.learner.rate = max(self.overload.cap, COLD_RATE)
        self.overload.accepted(permit.number)
        if self.block:
            if permit.number > self.block.sent:
                self._resume(policy, self.block, permit)
        elif permit.number > self.resumed:
            self.crowding.accepted(permit.in_flight)
            if permit.waited and not (self.learner.estimate or self.overload.cap or _stated(policy)):
                here = Mark(self.last_at, self.sent - self.refused)
                self.learner.ramp(permit.weight, here, 1.1 * self._allowed(policy))

    def _refused(self, policy: Policy, permit: Permit, feedback: Feedback) -> None:
        self.refused += permit.weight
        by_503 = feedback.verdict == "overloaded"
        if permit.number <= self.resumed:
            return
        block = self.block
        if block is None:
            block = self._open_block(policy, permit, feedback)
            if block is None:
                return
        elif permit.number <= block.sent:  # one of the same burst
            block.refused += permit.weight
            block.refused_at = max(block.refused_at, permit.at)
            if block.doubted:  # it was taken for a stray, and is a run after all
                block.pace, block.doubted = block.doubted, 0.0
            return
        elif permit.in_flight < self.crowding.cap // 2 + 1 and not feedback.signals.too_concurrent:
            self.crowding.dismiss()
        block.refused += permit.weight
        block.refused_at, block.sent = permit.at, self.sent
        block.by_503 &= by_503
        blocked_s = permit.at - block.since
        if block.by_503 and blocked_s > _OUTAGE_S:  # from here on it is the circuit breaker's business
            self.block, self.resumed = None, self.sent
            self.overload.dismiss()
        elif feedback.signals.retry_after_s is None:
            pause_s = max(
                2 * permit.weight / self._pace(policy), self.learner.pause_s(block.since, blocked_s)
            )
            pause_s = min(pause_s, _OUTAGE_S / 2 if by_503 else LONGEST_BACKOFF_S)
            if not by_503:  # a window that is known is waited out, with no probe until it is nearly over
                known_s = self.learner.reopens_at(block.since) - feedback.at
                pause_s = max(pause_s, min(known_s, policy.max_pause_s))
            self.paused_until = max(self.paused_until, feedback.at + pause_s * (1 - _chance(feedback.at) / 4))

    def _open_block(self, policy: Policy, permit: Permit, feedback: Feedback) -> Block | None:
        learner, by_503 = self.learner, feedback.verdict == "overloaded"
        pace = self._pace(policy)
        if not by_503:  # a provider that says 429 means something else by 503
            self.overload.dismiss()
        elif not self.overload.still_trusted(slowed=pace < 0.9 * learner.best):
            self.learner, self.explorer = Learner(rate=max(learner.rate, COLD_RATE)), None
            self.learner.restart(Mark(self.last_at, self.sent - self.refused))
            return None
        self.refusal_s = learner.lag_s = max(0.0, feedback.at - permit.at)
        told_s = feedback.signals.retry_after_s or 0.0
        named = feedback.signals.too_concurrent
        believed = named or by_503 or policy.explore or self._believes(policy, permit, told=bool(told_s))
        suspect = (believed or self.crowding.cap) and told_s <= max(1, self.latency_s)
        if (named or suspect) and self.crowding.explains(permit.in_flight, named):
            learner.doubt()
            pace = 0.0
        elif not believed and not told_s:
            return None
        count = permit.number - self.refused
        self.block = Block(
            since=permit.at, pace=min(pace, FASTEST), by_503=by_503, count=count, told_s=told_s
        )
        if not believed and pace:
            self.block.pace, self.block.doubted = 0.0, self.block.pace
        return self.block

    def _believes(self, policy: Policy, permit: Permit, told: bool) -> bool:
        learner, learned = self.learner, self._learned(policy)
        if self._pace(policy) == math.inf:  # there is no pace to trim
            return True
        ours = (learned or not _stated(policy)) and learner.rate < self._allowed(policy)  # the learner's pace
        return self.strays.believes(
            permit.number,
            permit.weight,
            expected=ours and learner.expects_refusal,
            probing=ours and learned and learner.rate >= learner.estimate,
            told=told,
        )

    def _resume(self, policy: Policy, block: Block, probe: Permit) -> None:
        self.block, self.resumed = None, self.sent
        learner, now = self.learner, probe.at
        refusal = Mark(block.refused_at, probe.number - probe.weight - self.refused)
        if not block.pace:
            return
        if policy.explore and self.explorer:
            self.explorer.rest(refusal, now, _chance(now))
            if achieved := self.explorer.achieved():
                learner.estimate = learner.rate = achieved
                learner.restart(refusal)
            return
        if learner.estimate and not self._learned(policy):
            learner.estimate = learner.memory = 0.0
        self.learned_under = max(self.learned_under, _stated(policy))
        first = Mark(block.since, min(block.count, refusal.count))
        last = Mark(max(refusal.at, min(now, block.since + block.told_s - 1)), refusal.count)
        learner.conclude(Stop(first, last, now, block.pace, block.refused, probe.weight, block.told_s))
        self.strays.stopped()
        if block.told_s and self.strays.unmoved(
            block.pace, probe.number, alone=block.refused <= 2 * probe.weight
        ):
            learner.undo(self.strays.fell_from)
        if policy.explore:
            rest_s = learner.window_s
            self.explorer = Explorer(
                learner.estimate, now + rest_s / 2, rest_s, learner.memory, refusal, refusal
            )


def _stated(policy: Policy) -> float:
    return policy.ceiling.per_second if policy.ceiling else FASTEST if policy.unlimited else 0.0


def _most_slack(policy: Policy) -> float:
    """Catching up on late starts comes out of the headroom, never out of the ceiling."""
    spare_s = (1 - policy.headroom) * policy.ceiling.period_s if policy.ceiling else math.inf
    return max(0.0, min(MOST_SLACK_S, spare_s))


def _chance(seed: float) -> float:
    """Uniform on [0, 1), and the same again when a transaction is run again."""
    return random.Random(seed).random()
