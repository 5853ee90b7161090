"""Rate-limit headers, read into `Signals`."""

from collections.abc import Mapping

from querymill.stages.limit.signals import Signals


def read_signals(headers: Mapping[str, str], now: float) -> Signals:
    """Read one reply's headers (names in lower case, repeated lines joined by ", ")."""
    wait = headers.get("retry-after", "")
    return Signals(retry_after_s=float(wait) if wait.isdecimal() else None)
