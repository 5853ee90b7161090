"""Retry-After, and the numbers and dates that it is written in. What is malformed reads as None."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

LONGEST_WAIT_S = 366 * 86_400

_NUMBER = re.compile(r"\d{1,15}(\.\d{1,20})?", re.ASCII)
_TWO_DIGIT_YEAR = re.compile(r"(?<=-[A-Za-z]{3}-)\d\d(?= )", re.ASCII)


def retry_after(headers: Mapping[str, str], now: float) -> float | None:
    """The seconds that a reply asks for: as a number, a date, or in `retry-after-ms`."""
    if (ms := number(headers.get("retry-after-ms"))) is not None and ms / 1000 <= LONGEST_WAIT_S:
        return ms / 1000
    if not (text := headers.get("retry-after")):
        return None
    # A proxy may repeat the line. The longest wait obeys them all.
    if None not in (waits := [number(part) for part in text.split(",")]):
        return max(seconds or 0.0 for seconds in waits)
    moment = http_date(text, now)
    return None if moment is None else max(0.0, moment - server_time(headers, now))


def server_time(headers: Mapping[str, str], now: float) -> float:
    """The time on the server's clock, which its Date header sets against ours."""
    return (http_date(headers["date"], now) if "date" in headers else None) or now


def number(text: str | None) -> float | None:
    return float(text) if text and _NUMBER.fullmatch(text.strip()) else None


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
