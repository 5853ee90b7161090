"""Limits on an amount in a period: a language model's tokens a minute, and the queries in batches.

Even gaps keep single requests under a limit, but not requests of different sizes: one large request at the
end of a full window passes it. So a `SlidingLog` remembers the last period, and a request waits to fit.

A request to a model is logged at its worst case, and corrected to its real use when the reply comes.
Providers differ in whether they give the unused tokens back. `Tokens` assumes that they do, until a header
or a refusal shows that the provider has counted more. Where headers say what remains, that is obeyed too.
"""

import math

from msgspec import Struct, field

from querymill.stages.limit.headers import Window
from querymill.stages.limit.rates import HEADER_SHARE, TRANSIT_S, Policy, Rate

SLOTS = 40  # to a period, which bounds the log's size. A request may be remembered for one slot too long
HEADER_PERIOD_S = 60.0  # headers do not name it, and every vendor counts tokens by the minute
CATCH_UP = 0.2  # of a period: time lost waiting for a large request to fit is made up, to this much


class Slot(Struct, array_like=True, gc=False):
    at: float  # its latest start
    used: float = 0
    unused: float = 0  # reserved, and then not needed


class SlidingLog(Struct, omit_defaults=True):
    """What has started in the last period."""

    slots: list[Slot] = []
    kept: float = 0.0  # the share of what is unused that counts all the same

    def add(self, now: float, amount: float, period_s: float) -> None:
        step_s = period_s / SLOTS
        if not self.slots or self.slots[-1].at // step_s != now // step_s:
            live = [slot for slot in self.slots if now - period_s - 2 * TRANSIT_S < slot.at <= now]
            self.slots = [*live, Slot(now)]
        self.slots[-1].at = max(self.slots[-1].at, now)
        self.slots[-1].used += amount

    def blocking(self, amount: float, most: float) -> float:
        """The start that must be a period old before this amount fits, or minus infinity.

        An amount that can never fit waits for the whole log to empty.
        """
        for slot in reversed(self.slots):
            if counted := slot.used + self.kept * slot.unused:
                amount += counted
                if amount > most:
                    return slot.at
        return -math.inf


class Reservation(Struct, frozen=True):
    """A request's worst case, and the period's totals with it, to compare with the provider's count."""

    at: float
    tokens: int
    used: float
    unused: float
    number: int  # the account's running total of reserved tokens


class Tokens(Struct, omit_defaults=True):
    log: SlidingLog = field(default_factory=SlidingLog)
    stated: int = 0  # by headers
    sent: int = 0  # a running total of reservations
    heard: int = 0  # that total, at the newest request whose reply gave a count
    clear_at: float = 0.0  # when the provider's count then would have drained, at the limit's rate
    due_at: float = 0.0  # when an even pace has paid for all that was sent
    corrected_at: float = 0.0  # when `log.kept` last rose

    def rate(self, policy: Policy) -> Rate | None:
        """The lower of the limits that the settings and the headers give."""
        rates = [policy.token_ceiling, Rate(self.stated, HEADER_PERIOD_S) if self.stated else None]
        return min(filter(None, rates), key=lambda rate: rate.per_second, default=None)

    def ready_at(self, policy: Policy, tokens: int) -> float:
        if not (rate := self.rate(policy)):
            return 0.0
        ready = max(self.due_at, self.log.blocking(tokens, rate.count) + rate.period_s + TRANSIT_S)
        if self.heard:  # what was sent since then counts against what remained
            since = min(self.sent - self.heard + tokens, self.stated)
            ready = max(ready, self.clear_at + HEADER_PERIOD_S * (since / self.stated - HEADER_SHARE))
        return ready

    def reserve(self, policy: Policy, now: float, tokens: int) -> Reservation:
        rate = self.rate(policy)
        period_s = rate.period_s if rate else HEADER_PERIOD_S
        if not self.log.slots or self.log.slots[-1].at < now - period_s:
            self.due_at = now  # idleness earns no burst
        self.log.add(now, tokens, period_s)
        self.sent += tokens
        self.due_at = max(self.due_at, now - CATCH_UP * period_s) + self._seconds(policy, tokens)
        live = [slot for slot in self.log.slots if slot.at > now - period_s]
        used, unused = sum(slot.used for slot in live), sum(slot.unused for slot in live)
        return Reservation(now, tokens, used, unused, self.sent)

    def settle(
        self,
        policy: Policy,
        reserved: Reservation,
        used: int | None,
        counter: Window | None,
        now: float,
        *,
        refused: bool,
    ) -> bool:
        """Correct the log to what a request used. Returns whether it was refused for want of tokens."""
        spare = reserved.tokens if refused else 0 if used is None else reserved.tokens - used
        unused = 0 if refused else max(spare, 0)
        if slot := next((slot for slot in self.log.slots if slot.at >= reserved.at), None):
            slot.used, slot.unused = max(0, slot.used - spare), slot.unused + unused
        self.due_at -= self._seconds(policy, spare - self.log.kept * unused)
        self._compare(policy, reserved, counter, now, refused)
        if not (refused and (rate := self.rate(policy))):
            return False
        return reserved.at <= self.corrected_at or reserved.tokens > rate.count

    def _compare(
        self, policy: Policy, reserved: Reservation, counter: Window | None, now: float, refused: bool
    ) -> None:
        """Learn from the provider's own count."""
        if counter and counter.limit:
            self.stated = counter.limit
        if not (rate := self.rate(policy)):
            return
        counted = 0.0
        if counter and counter.remaining is not None and self.stated:
            counted = self.stated - counter.remaining
            if self.heard < reserved.number <= self.sent:
                self.heard, self.clear_at = (
                    reserved.number,
                    reserved.at + HEADER_PERIOD_S * counted / self.stated,
                )
            counted += refused * reserved.tokens
        elif refused and reserved.used + reserved.unused > rate.count:
            counted = rate.count / policy.headroom  # it had passed the limit, and we are not told by how much
        kept = min((counted - reserved.used) / reserved.unused, 1) if reserved.unused else 0
        if kept > self.log.kept:
            self.log.kept, self.corrected_at = kept, now

    def _seconds(self, policy: Policy, tokens: float) -> float:
        if not (rate := self.rate(policy)):
            return 0.0
        share = policy.headroom if rate is policy.token_ceiling else HEADER_SHARE
        return tokens / (share * rate.per_second)
