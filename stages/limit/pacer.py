"""When the next request of an account may start. Pure: it is given the time, and waits for nothing."""

from typing import Literal

from msgspec import Struct

from querymill.stages.limit.rates import Policy
from querymill.stages.limit.signals import Signals

SLACK_S = 0.005


class Permit(Struct, frozen=True):
    """A granted start. It comes back with the reply, so that stale replies can be told from fresh ones."""

    at: float
    weight: int


class Feedback(Struct, frozen=True):
    """What became of a permit."""

    permit: Permit
    at: float  # when the reply, or the failure, arrived
    verdict: Literal["accepted", "throttled", "overloaded", "unknown"]
    signals: Signals


class Pacer(Struct):
    """The pacing state of one account, shared by every process that uses the account."""

    free_at: float = 0.0
    paused_until: float = 0.0  # the end of a pause; nothing starts before it

    def ready_at(self, policy: Policy, now: float, weight: int) -> float:
        """The earliest start for a request of this weight. Always finite; feedback may move it."""
        return max(self.free_at - SLACK_S, self.paused_until)

    def take(self, policy: Policy, now: float, weight: int, in_flight: int) -> Permit:
        """Book a start. Call it only once `ready_at` has come. `in_flight` counts the caller's others."""
        rate = self.rate(policy)
        self.free_at = max(self.free_at, now) + (weight / rate if rate else 0)
        return Permit(now, weight)

    def observe(self, policy: Policy, feedback: Feedback) -> None:
        """Learn from one reply."""
        wait = feedback.signals.retry_after_s
        if feedback.verdict == "throttled" or (feedback.verdict == "overloaded" and wait):
            self.paused_until = max(self.paused_until, feedback.at + (1 if wait is None else wait))

    def rate(self, policy: Policy) -> float | None:
        """Permits a second as now paced, or None when unpaced."""
        if policy.unlimited:
            return None
        return policy.ceiling.per_second * policy.headroom if policy.ceiling else 2.0

    def limit(self) -> float | None:
        """The provider's limit as learned so far, in permits a second."""
        return None

    def concurrency(self, policy: Policy) -> int:
        """How many requests one process may have in flight now."""
        return policy.concurrency

    def max_weight(self, policy: Policy) -> int | None:
        """The heaviest request that the limit admits in one piece, where that is known."""
        return max(1, int(policy.ceiling.count * policy.headroom)) if policy.ceiling else None
