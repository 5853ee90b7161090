"""Rate-limit headers, read into `Signals`."""

from collections.abc import Callable, Mapping

from querymill.stages.http.messages import number, retry_after
from querymill.stages.limit.headers import ietf, vendors, x_ratelimit
from querymill.stages.limit.headers.values import ReplyHead, wait
from querymill.stages.limit.signals import Signals, Window

# Each parser, with the headers that give its dialect away. The first that finds a counter wins.
_DIALECTS: dict[Callable[[ReplyHead], list[Window]], set[str]] = {
    ietf.windows: {"ratelimit", "ratelimit-policy", "ratelimit-limit", "ratelimit-remaining"},
    x_ratelimit.windows: {"x-ratelimit-limit", "x-ratelimit-remaining", "x-rate-limit-remaining"},
    vendors.openai: {"x-ratelimit-limit-requests", "x-ratelimit-remaining-requests"},
    vendors.anthropic: {"anthropic-ratelimit-requests-limit", "anthropic-ratelimit-requests-remaining"},
    vendors.hubspot: {"x-hubspot-ratelimit-max", "x-hubspot-ratelimit-daily"},
    vendors.shopify: {"x-shopify-shop-api-call-limit"},
}
_NAMES = {"retry-after", "retry-after-ms", "stripe-rate-limited-reason"}.union(*_DIALECTS.values())
_SILENCE = Signals()


def read_signals(headers: Mapping[str, str], now: float) -> Signals:
    """Read one reply's headers (names in lower case, repeated lines joined by ", "). Never raises."""
    present = _NAMES.intersection(headers)
    if not present:
        return _SILENCE
    reply = ReplyHead(headers, now)
    windows: list[Window] = []
    if not number(reply.get("age")):  # a cache repeats counters that are no longer true
        for parser, names in _DIALECTS.items():
            if not present.isdisjoint(names) and (windows := parser(reply)):
                break
    return Signals(wait(retry_after(headers, now)), tuple(windows), vendors.stripe_blames_concurrency(reply))
