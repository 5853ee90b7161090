"""X-RateLimit-Limit, -Remaining and -Reset, as Brave, GitHub, Discord and many others send them."""

import re
from itertools import zip_longest

from querymill.stages.http.messages import number
from querymill.stages.limit.headers.values import ReplyHead, count
from querymill.stages.limit.signals import Window

_MOST_COUNTERS = 8
_WINDOW = re.compile(r"; *w=(\d+)")


def windows(reply: ReplyHead) -> list[Window]:
    """Each field may be a list, with one place for each counter."""
    prefix = "x-rate-limit-" if reply.get("x-rate-limit-remaining") else "x-ratelimit-"
    fields = [
        reply.get(prefix + name).split(",", _MOST_COUNTERS)[:_MOST_COUNTERS]
        for name in ("limit", "remaining", "reset", "reset-after", "policy")
    ]
    found = []
    for limit_text, remaining, reset, reset_after, policy in zip_longest(*fields, fillvalue=""):
        limit = count(limit_text.partition(";")[0])
        if limit == 0:  # Brave's word for unlimited
            continue
        reset_s = number(reset_after)
        if reset_s is None:
            reset_s = _seconds_to(reply, number(reset))
        length = _WINDOW.search(policy)
        found += reply.window(limit, count(remaining), reset_s, number(length[1]) if length else None)
    return found


def _seconds_to(reply: ReplyHead, reset: float | None) -> float | None:
    """Only its size tells whether a reset is seconds from now, epoch seconds or epoch milliseconds."""
    if reset is None or reset < 1e9:
        return reset
    return reply.until(reset if reset < 1e12 else reset / 1000)
