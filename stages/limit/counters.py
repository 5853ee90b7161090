"""One of the provider's counters, followed through the headers of its replies."""

import math

from msgspec import Struct

from querymill.stages.limit.headers import Window

_BRIEF_S = 0.25  # what forgets a permit sooner than this is a bucket
_FLOWING = 0.4  # a counter that falls by less than this for each permit is being refilled as we go


class Gauge(Struct, omit_defaults=True):
    """Gives a rate to keep to, and a count of permits not to pass before the counter is refilled.

    Permits are numbered by the account's running total, so a reply also tells how many were sent after it.
    """

    limit: float = 0.0  # permits a second, or 0 if not known
    number: int = 0  # the newest permit that has reported
    remaining: int = 0
    size: int = 0  # the most that the counter was seen to hold
    drain: float = 1.0  # how far `remaining` has lately fallen for each permit
    last_number: int = 0  # a permit beyond this one waits for `refill_at`
    refill_at: float = 0.0
    # Where headers do not give the window's length, it is how long a marked permit stays counted.
    marked: int = 0
    marked_at: float = 0.0
    counted_s: float = 0.0
    window_s: float = 0.0
    timed: bool = False  # a whole window has been watched

    def ready_at(self, number: int) -> float:
        return self.refill_at if number > self.last_number else 0.0

    def read(self, window: Window, number: int, weight: int, sent_at: float, now: float, pace: float) -> None:
        """Take in the reply to permit `number`, which must be newer than any before it."""
        if window.limit and window.window_s:
            self.limit, self.timed = window.limit / window.window_s, True
        remaining, gap = window.remaining, weight / pace
        if remaining is None:
            return
        if self.number:
            fall = (self.remaining - remaining) / (number - self.number)
            self.drain += 0.3 * (min(max(fall, -1.0), 3.0) - self.drain)
        self.number, self.remaining = number, remaining
        self.size = max(self.size, remaining + weight)
        rounding_s = 1.0  # resets are rounded up to whole seconds
        if not (window.limit and window.window_s):
            self._time_window(window.limit or 0, weight, sent_at, gap)
            rounding_s = 2.0  # and these dialects may count from a Date that is rounded down

        credit = math.floor(remaining / max(1.0, self.drain))
        self.last_number = number + credit
        reset_at = window.reset_at or now + max((window.window_s or self.window_s) / 4, 2 * gap)
        if self.size > weight and (self.drain < _FLOWING or 0 < self.window_s < _BRIEF_S):
            safe = self.timed or remaining > self.size / 2
            self.refill_at = 0.0 if safe else min(reset_at, now + 2 * gap)
        elif self.timed and window.reset_at and credit + 1 >= pace * (reset_at - now - rounding_s):
            self.refill_at = 0.0  # even pacing gets to the reset with permits to spare
        else:
            self.refill_at = reset_at

    def _time_window(self, limit: int, weight: int, sent_at: float, gap: float) -> None:
        """For a bucket this finds the time that its backlog takes to drain, which serves as well."""
        whole_s = max(1, round(self.window_s + min(gap, self.window_s) / 2))
        if self.marked and self.size - self.remaining > self.number - self.marked:
            self.counted_s = sent_at - self.marked_at
            self.window_s = max(self.window_s, self.counted_s)
            self.timed &= self.counted_s < 1.15 * whole_s
        else:
            self.timed |= self.marked > 0 and (self.counted_s + gap > 0.6 * whole_s or self.size == weight)
            # Others who use the key stretch the count for a while. Forget that slowly.
            self.window_s = max(self.counted_s, self.window_s - 0.02 * max(0, sent_at - self.marked_at))
            self.marked, self.marked_at, self.counted_s = self.number, sent_at, 0.0
        if self.size == limit >= 8 * weight and self.remaining < 0.7 * self.size:
            self.window_s = max(
                self.window_s, 1.1 * _BRIEF_S
            )  # a backlog is building faster than it is timed
        coarse = self.size < min(8 * weight, limit)
        self.limit = self.size / self.window_s if self.window_s and not coarse else 0.0
        if self.window_s < _BRIEF_S:
            self.limit *= 0.7  # leave some of the bucket for jitter
        # Windows are whole seconds, except that a small bucket, which `limit` may describe, drains in less.
        if limit and (self.window_s > _BRIEF_S or self.size < limit - 1 or limit == 1):
            self.limit = min(self.limit or math.inf, limit / whole_s)
