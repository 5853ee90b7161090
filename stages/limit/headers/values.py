"""Counts, waits and times as headers write them. What is malformed or absurd reads as None."""

import re
from collections.abc import Mapping

from msgspec import Struct

from querymill.stages.http.messages import LONGEST_WAIT_S, server_time
from querymill.stages.limit.signals import Window

DAY_S = 86_400

_COUNT = re.compile(r"\d{1,15}", re.ASCII)


def count(text: str | None) -> int | None:
    return int(text) if text and _COUNT.fullmatch(text.strip()) else None


def wait(seconds: float | None) -> float | None:
    """A time that has passed is no wait; one that is over a year away is a mistake."""
    return None if seconds is None or seconds > LONGEST_WAIT_S else max(0.0, seconds)


class ReplyHead(Struct, frozen=True):
    """One reply's headers, and when it arrived."""

    headers: Mapping[str, str]
    now: float

    def get(self, name: str) -> str:
        return self.headers.get(name, "")

    def until(self, moment: float | None) -> float | None:
        """Seconds until a moment on the provider's clock."""
        return None if moment is None else moment - server_time(self.headers, self.now)

    def window(
        self,
        limit: int | None,
        remaining: int | None = None,
        reset_s: float | None = None,
        window_s: float | None = None,
    ) -> list[Window]:
        """A counter, or none if nothing is known of it."""
        reset_s = wait(reset_s)
        if limit is None and remaining is None and reset_s is None:
            return []
        window_s = wait(window_s) or None
        reset_at = None if reset_s is None else self.now + reset_s
        long = (window_s or reset_s or 0) >= DAY_S
        return [Window(limit, remaining, reset_at, window_s, "quota" if long else "rate")]
