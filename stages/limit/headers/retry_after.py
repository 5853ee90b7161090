"""Retry-After, in seconds or as a date, and its cousin in milliseconds."""

from querymill.stages.limit.headers.values import Heard, http_date, number, wait


def retry_after(reply: Heard) -> float | None:
    if (ms := number(reply.get("retry-after-ms"))) is not None and wait(ms / 1000) is not None:
        return ms / 1000
    text = reply.get("retry-after")
    if not text:
        return None
    # A proxy may repeat the line. The longest wait obeys them all.
    if None not in (waits := [number(part) for part in text.split(",")]):
        return wait(max(seconds or 0.0 for seconds in waits))
    return wait(reply.until(http_date(text, reply.now)))
