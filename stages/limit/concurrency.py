"""How many requests to have in flight, learned from how long they take.

By Little's law, a provider that answers X requests a second and has N in flight takes N / X to answer. So
a cap of X times some latency holds replies to that latency, however the provider queues them.
"""

import math

from msgspec import Struct, field

from querymill.stages.limit.rates import Policy

ROUND = 12  # replies are judged together: at least these many, over at least one round trip
SPARE = 8  # in flight beyond what has been answered, so that a start is quick
GROWTH = 3  # with no sign of a queue, the cap is this many times what has been answered
QUEUED = 1.5  # the sign: even a round's quickest reply took this many times the quiet latency
KNEE = 2  # behind a queue, replies may take this many times the quiet latency
BEARABLE = 0.4  # and always this share of the timeout at most
RELAX = 1.1  # that cap rises so with each round that shows no queue
FEWER, NO_QUICKER = 0.7, 0.85  # shares of the number in flight, and of the latency, when the queue began
MOST_BYTES = 256 * 2**20  # of replies, were all those in flight to arrive at once
MOST_A_SECOND = 1500  # about what one process can handle, so that quick replies need no more in flight
QUICK_S = 0.5  # a wait so short is no reason to go under `Policy.concurrency`


class Round(Struct, array_like=True):
    since: float = 0.0
    replies: int = 0
    in_flight: float = 0.0  # the means over its replies
    latency_s: float = 0.0
    quickest_s: float = math.inf


class Flight(Struct, omit_defaults=True):
    round: Round = field(default_factory=Round)
    onset: Round | None = None  # the first of the rounds in a row that have looked queued
    replies: int = 0
    in_flight: float = 0.0  # the means over the last few replies
    latency_s: float = 0.0
    size: float = 0.0  # in bytes
    quiet_s: float = 0.0  # the latency when nothing queues
    peak: int = 0  # the most in flight with a request that was answered
    knee: float = 0.0  # the cap, once a queue has been seen

    def answered(self, others: int, sent_at: float, now: float, size: int) -> None:
        """A request was answered, which had started with so many others in flight."""
        this, took_s = self.round, max(now - sent_at, 1e-4)
        self.replies, this.replies = min(self.replies + 1, ROUND), this.replies + 1
        for means in (self, this):
            means.in_flight += (others + 1 - means.in_flight) / means.replies
            means.latency_s += (took_s - means.latency_s) / means.replies
        self.size += (size - self.size) / self.replies
        this.quickest_s = min(this.quickest_s, took_s)
        self.peak = max(self.peak, others + 1)
        if self.replies <= ROUND / 2:
            self.quiet_s = self.latency_s
        if this.replies >= ROUND and sent_at >= this.since:
            self.round = Round(now)
            self._judge(this)

    def timed_out(self, others: int, sent_at: float, now: float, policy: Policy) -> None:
        """Among slow replies a timeout is the sign of a queue. Among quick ones it is a fault."""
        if now - sent_at >= 0.99 * policy.timeout_s and self.latency_s > BEARABLE / 2 * policy.timeout_s:
            self.answered(others, sent_at, now, round(self.size))
            self.knee = max(1.0, min(self.knee or math.inf, others / KNEE)) if others < ROUND else self.knee

    def cap(self, policy: Policy) -> int:
        if not self.replies:
            return policy.concurrency
        per_second = self.in_flight / self.latency_s
        # Replies that are slow by nature must still leave room to grow.
        slow_s = max(self.quiet_s, min(KNEE * self.quiet_s, KNEE * BEARABLE * policy.timeout_s))
        cap = 1 + per_second * max(BEARABLE * policy.timeout_s, self.quiet_s if self.knee else slow_s)
        if policy.grows_to:
            useful = self.knee or SPARE + GROWTH * self.peak
            affordable = min(MOST_BYTES / max(self.size, 1), MOST_A_SECOND * self.latency_s)
            cap = min(cap, max(policy.concurrency, affordable))
            cap = min(cap, max(useful, min(policy.concurrency, per_second * QUICK_S)))
        return math.floor(min(cap, policy.grows_to or policy.concurrency))

    def _judge(self, this: Round) -> None:
        self.quiet_s = min(self.quiet_s, QUEUED * this.latency_s)
        if this.quickest_s <= QUEUED * self.quiet_s:
            self.onset = None
            if self.knee and this.in_flight > self.knee / KNEE:
                self.knee *= RELAX
            return
        onset = self.onset = self.onset or this
        if this.in_flight < FEWER * onset.in_flight and this.latency_s > NO_QUICKER * onset.latency_s:
            # Fewer in flight did not help, so this is no queue of ours: the provider has become slower.
            self.quiet_s, self.knee, self.onset = this.latency_s, 0.0, None
        else:
            self.knee = max(KNEE, this.in_flight / this.latency_s * KNEE * self.quiet_s)
