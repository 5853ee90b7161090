"""A pacer against an enforcer, as a simulation of discrete events: a million requests take seconds."""

import heapq
import math
import random
from dataclasses import dataclass, field

from querymill.sandbox.limits import ENFORCERS, Decision, limit_headers
from querymill.stages.limit.headers import read_signals
from querymill.stages.limit.pacer import Feedback, Pacer
from querymill.stages.limit.rates import Policy

EPOCH = 1_800_000_000.0
AUTO = Policy()


@dataclass
class Provider:
    """An enforcer behind a network. Times are seconds since EPOCH."""

    enforcer: object = None
    dialect: str = "none"
    transit: tuple = (0.010, 0.020)  # each way, uniformly
    work: tuple = (0.020, 0.080)  # on top, for a request that is accepted
    refusal: str = "throttled"
    overloads: float = 0.0  # the share of random 503s
    concurrency: float = math.inf
    busy_until: list = field(default_factory=list)

    def answer(self, now, weight, rng):
        """The verdict, the headers and the time taken."""
        if self.overloads and rng.random() < self.overloads:
            return "overloaded", {}, 0.0
        if self.concurrency < math.inf:
            self.busy_until = [end for end in self.busy_until if end > now]
            if len(self.busy_until) >= self.concurrency:
                return self.refusal, {}, 0.0
        decision = self.enforcer.admit(now, weight) if self.enforcer else Decision(True, 0, 0, 0)
        headers = limit_headers(self.dialect, self.enforcer, decision, now, EPOCH)
        if not decision.allowed:
            return self.refusal, headers, 0.0
        work = rng.uniform(*self.work)
        if self.concurrency < math.inf:
            self.busy_until.append(now + work)
        return "accepted", headers, work


@dataclass
class Trace:
    attempts: list  # (started at, weight, refused), in order of reply
    began: float
    ended: float
    pacer: Pacer

    @property
    def refused(self):
        """The share of requests that were refused."""
        return sum(refused for _, _, refused in self.attempts) / len(self.attempts)

    def rate(self, start=0.0, end=None):
        """Accepted permits a second, between two times counted from the start of the run."""
        start, end = self.began + start, self.ended if end is None else self.began + end
        return sum(w for at, w, refused in self.attempts if not refused and start <= at < end) / (end - start)


def simulate(provider, queries, policy=AUTO, *, seed=0, pacer=None, start=None, weight=1, seconds=math.inf):
    """Send until `queries` are accepted or the time is up. The run begins at a random phase of any window."""
    rng = random.Random(seed)
    pacer = pacer or Pacer()
    now = began = EPOCH + rng.uniform(0, 3600) if start is None else start
    events, attempts = [], []
    waiting, in_flight, order = queries, 0, 0
    while (waiting > 0 or events) and now < began + seconds:
        ready = math.inf
        if waiting > 0 and in_flight < pacer.concurrency(policy):
            size = min(weight, pacer.max_weight(policy) or weight)
            ready = max(now, pacer.ready_at(policy, now, size))
        order += 1
        if not events or ready < events[0][0]:
            now = ready
            permit = pacer.take(policy, now, size, in_flight)
            waiting, in_flight = waiting - size, in_flight + 1
            heapq.heappush(events, (now + rng.uniform(*provider.transit), order, permit, None, None))
            continue
        now, _, permit, verdict, headers = heapq.heappop(events)
        if verdict is None:
            verdict, headers, work = provider.answer(now - EPOCH, permit.weight, rng)
            back = now + work + rng.uniform(*provider.transit)
            heapq.heappush(events, (back, order, permit, verdict, headers))
        else:
            pacer.observe(policy, Feedback(permit, now, verdict, read_signals(headers, now)))
            attempts.append((permit.at, permit.weight, verdict != "accepted"))
            in_flight -= 1
            waiting += permit.weight * (verdict != "accepted")
    return Trace(attempts, began, now, pacer)


def enforcer(name, rate, window_s=1, burst=None, count_rejected=False):
    return ENFORCERS[name](round(rate * window_s), window_s, burst, count_rejected)


def most_admitted(name, rate, window_s):
    """A sliding counter never lets go of the whole of the last window, so it admits one fewer."""
    return max(rate * window_s - 1, 0.5) / window_s if name == "sliding-counter" else rate


def family_of(name):
    return "sliding window" if name.startswith("sliding") else name.replace("-", " ")
