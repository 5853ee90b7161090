"""Counts, waits and times as headers write them. What is malformed or absurd reads as None."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from msgspec import Struct

from querymill.stages.limit.signals import Window

DAY_S = 86_400
LONGEST_WAIT_S = 366 * DAY_S

_COUNT = re.compile(r"\d{1,15}", re.ASCII)
_NUMBER = re.compile(r"\d{1,15}(\.\d{1,20})?", re.ASCII)
_TWO_DIGIT_YEAR = re.compile(r"(?<=-[A-Za-z]{3}-)\d\d(?= )", re.ASCII)


def count(text: str | None) -> int | None:
    return int(text) if text and _COUNT.fullmatch(text.strip()) else None


def number(text: str | None) -> float | None:
    return float(text) if text and _NUMBER.fullmatch(text.strip()) else None


def wait(seconds: float | None) -> float | None:
    """A time that has passed is no wait; one that is over a year away is a mistake."""
    return None if seconds is None or seconds > LONGEST_WAIT_S else max(0.0, seconds)


def http_date(text: str, now: float) -> float | None:
    """Epoch seconds of a date in any of HTTP's three forms."""

    def with_century(year: re.Match[str]) -> str:
        latest = datetime.fromtimestamp(now, UTC).year + 50
        return str(latest - (latest - int(year[0])) % 100)

    try:
        return epoch(parsedate_to_datetime(_TWO_DIGIT_YEAR.sub(with_century, text)))
    except (ValueError, OverflowError, IndexError):
        return None


def epoch(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


class Heard(Struct, frozen=True):
    """One reply's headers, and when it arrived."""

    headers: Mapping[str, str]
    now: float

    def get(self, name: str) -> str:
        return self.headers.get(name, "")

    def until(self, moment: float | None) -> float | None:
        """Seconds until a moment on the provider's clock, which its Date header sets against ours."""
        if moment is None:
            return None
        date = self.get("date")
        return moment - ((date and http_date(date, self.now)) or self.now)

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
