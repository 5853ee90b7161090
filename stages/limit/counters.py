"""The provider's own counters, followed through the headers of its replies.

Where headers give a limit and its window, the rate is known at once. Many leave the window out. It is then
timed: a request is marked, and the window is as long as the count goes on including it.
"""

import math
from collections.abc import Sequence

from msgspec import Struct

from querymill.stages.limit.headers import Window

MOST_COUNTERS = 3
BRIEF_S = 0.25  # what forgets a permit sooner than this is a bucket
BUCKET_SHARE = 0.7  # of such a bucket's rate, which leaves some of it for jitter
FLOWING = 0.4  # a counter that falls by less than this for each permit is being refilled as we go
SMOOTHING, MOST_DRAIN = 0.3, 3.0  # of that fall; others who use the key make it more than 1
WATCHED, OUTLASTED = 0.6, 1.15  # shares of a window: its timing is complete; it has proved too short
FORGETS = 0.02  # seconds a second. Others who use the key stretch the timing for a while
FINE = 8  # requests that a counter must hold, for its timing to give a rate
BACKLOG = 0.7  # a counter with less than this share left is no brief bucket


class Counter(Struct, omit_defaults=True):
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
    stated: bool = False  # or headers give its length

    def ready_at(self, number: int) -> float:
        return self.refill_at if number > self.last_number else 0.0

    def read(self, window: Window, number: int, weight: int, sent_at: float, now: float, pace: float) -> None:
        """Take in the reply to permit `number`, which must be newer than any before it."""
        self.stated = bool(window.limit and window.window_s)
        if window.limit and window.window_s:
            self.limit, self.timed = window.limit / window.window_s, True
            pace = min(pace, self.limit)
        remaining, gap = window.remaining, weight / pace
        if remaining is None:
            return
        if self.number:
            fall = (self.remaining - remaining) / (number - self.number)
            self.drain += SMOOTHING * (min(max(fall, -1.0), MOST_DRAIN) - self.drain)
        self.number, self.remaining = number, remaining
        self.size = max(self.size, remaining + weight)
        rounding_s = 1.0  # resets are rounded up to whole seconds
        if not self.stated:
            self._time_window(window.limit or 0, weight, sent_at, gap)
            rounding_s = 2.0  # and these dialects may count from a Date that is rounded down

        credit = math.floor(remaining / max(1.0, self.drain))
        self.last_number = number + credit
        reset_at = window.reset_at or now + max((window.window_s or self.window_s) / 4, 2 * gap)
        if self.size > weight and (self.drain < FLOWING or 0 < self.window_s < BRIEF_S):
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
            self.timed &= self.counted_s < OUTLASTED * whole_s
        else:
            self.timed |= self.marked > 0 and (
                self.counted_s + gap > WATCHED * whole_s or self.size == weight
            )
            self.window_s = max(self.counted_s, self.window_s - FORGETS * max(0, sent_at - self.marked_at))
            self.marked, self.marked_at, self.counted_s = self.number, sent_at, 0.0
        if self.size == limit >= FINE * weight and self.remaining < BACKLOG * self.size:
            self.window_s = max(self.window_s, 1.1 * BRIEF_S)  # it is building faster than it is timed
        coarse = self.size < min(FINE * weight, limit)
        self.limit = self.size / self.window_s if self.window_s and not coarse else 0.0
        if self.window_s < BRIEF_S:
            self.limit *= BUCKET_SHARE
        # Windows are whole seconds, except that a small bucket, which `limit` may describe, drains in less.
        if limit and (self.window_s > BRIEF_S or self.size < limit - 1 or limit == 1):
            self.limit = min(self.limit or math.inf, limit / whole_s)


def read_counters(
    known: dict[int, Counter],
    windows: Sequence[Window],
    number: int,
    weight: int,
    sent_at: float,
    now: float,
    pace: float,
) -> dict[int, Counter]:
    """The counters after the reply to permit `number`. An older reply never overrides a newer one."""
    rates = {window.limit or 0: window for window in [w for w in windows if w.kind == "rate"][:MOST_COUNTERS]}
    if not rates or any(counter.number >= number for counter in known.values()):
        return known
    counters = {limit: known.get(limit) or Counter() for limit in rates}
    for limit, window in rates.items():
        counters[limit].read(window, number, weight, sent_at, now, pace)
    return counters
