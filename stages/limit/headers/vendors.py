"""Dialects that one vendor speaks."""

import re
from datetime import datetime

from querymill.stages.http.messages import epoch, number
from querymill.stages.limit.headers.values import DAY_S, ReplyHead, count
from querymill.stages.limit.signals import Window

_PART = r"(\d{1,9}(?:\.\d{1,9})?)(ms|s|m|h|d)"
_DURATION = re.compile(f"(?:{_PART}){{1,5}}", re.ASCII)
_UNIT_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": DAY_S}


def shopify(reply: ReplyHead) -> list[Window]:
    used, _, size = reply.get("x-shopify-shop-api-call-limit").partition("/")
    spent, limit = count(used), count(size)
    return [] if spent is None or limit is None else reply.window(limit, max(0, limit - spent))


def hubspot(reply: ReplyHead) -> list[Window]:
    def field(name: str) -> int | None:
        return count(reply.get(f"x-hubspot-ratelimit-{name}"))

    interval_s = (field("interval-milliseconds") or 0) / 1000
    return [
        *reply.window(field("max"), field("remaining"), window_s=interval_s),
        *reply.window(field("daily"), field("daily-remaining"), window_s=DAY_S),
    ]


def openai(reply: ReplyHead) -> list[Window]:
    reset = reply.get("x-ratelimit-reset-requests").strip()
    reset_s = number(reset)
    if _DURATION.fullmatch(reset):
        reset_s = sum(float(amount) * _UNIT_S[unit] for amount, unit in re.findall(_PART, reset))
    limit, remaining = (count(reply.get(f"x-ratelimit-{name}-requests")) for name in ("limit", "remaining"))
    return reply.window(limit, remaining, reset_s)


def anthropic(reply: ReplyHead) -> list[Window]:
    limit, remaining, reset = (
        reply.get(f"anthropic-ratelimit-requests-{name}") for name in ("limit", "remaining", "reset")
    )
    try:
        reset_s = reply.until(epoch(datetime.fromisoformat(reset.strip())))
    except (ValueError, OverflowError):
        reset_s = None
    return reply.window(count(limit), count(remaining), reset_s)


def stripe_blames_concurrency(reply: ReplyHead) -> bool:
    return reply.get("stripe-rate-limited-reason").strip().endswith("-concurrency")
