"""Rate-limit headers, read into `Signals`, whatever the dialect. Start at `read_signals`, at the end.

Each dialect has a parser that returns the provider's counters. A malformed or absurd value reads as None.
"""

import re
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import lru_cache
from itertools import zip_longest
from typing import Any, Literal

import http_sf
from msgspec import Struct

from querymill.stages.http.messages import LONGEST_WAIT_S, epoch, number, retry_after, server_time

DAY_S = 86_400
_LONGEST_FIELD = 4096  # characters of a structured field
_MOST_COUNTERS = 8  # in one X-RateLimit list
_EPOCH_S, _EPOCH_MS = 1e9, 1e12  # a reset of this size is no number of seconds from now
_OPENALEX_CREDITS = 10  # for a search

_COUNT = re.compile(r"\d{1,15}", re.ASCII)
_WINDOW = re.compile(r"; *w=(\d+)")
_PART = r"(\d{1,9}(?:\.\d{1,9})?)(ms|s|m|h|d)"
_DURATION = re.compile(f"(?:{_PART}){{1,5}}", re.ASCII)
_UNIT_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": DAY_S}

_Item = tuple[Any, Mapping[str, Any]]


class Window(Struct, frozen=True):
    """One of the provider's counters. None means unknown."""

    limit: int | None = None
    remaining: int | None = None
    reset_at: float | None = None  # epoch seconds on our clock
    window_s: float | None = None
    kind: Literal["rate", "quota"] = "rate"


class Signals(Struct, frozen=True):
    retry_after_s: float | None = None
    windows: tuple[Window, ...] = ()  # those that count requests
    too_concurrent: bool = False  # the provider says that requests in flight are the limit, not their rate
    most_in_flight: int | None = None
    tokens: Window | None = None  # a language model's counter of tokens a minute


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


def ietf(reply: ReplyHead) -> list[Window]:
    """RateLimit and RateLimit-Policy, drafts 6 to 12."""
    state = reply.get("ratelimit")
    policies = _policies(reply.get("ratelimit-policy"))
    # Each counter is (the key of its policy, limit, remaining, seconds to reset).
    counters: list[tuple[object, int | None, int | None, float | None]] = []
    if "=" in state.partition(";")[0] and not state.startswith('"'):  # draft 7: a dictionary
        fields = {name: _whole(item[0]) for name, item in (_parse(state, "dictionary") or {}).items()}
        limit = fields.get("limit")
        counters.append((limit, limit, fields.get("remaining"), fields.get("reset")))
    elif state:  # drafts 8 to 12: a list
        for name, given in _items(state):
            remaining = _whole(given.get("a", given.get("r")))
            reset = given.get("w", given.get("t"))
            if remaining is not None and (reset is None or _whole(reset) is not None):
                counters.append((_key(name), None, remaining, reset))
    else:  # draft 6: three fields
        limit = count(reply.get("ratelimit-limit").partition(",")[0].partition(";")[0])
        remaining = count(reply.get("ratelimit-remaining"))
        counters.append((limit, limit, remaining, number(reply.get("ratelimit-reset"))))

    found = []
    for key, limit, remaining, reset in counters:
        if policy := policies.get(key, (limit, None)):
            found += reply.window(policy[0], remaining, reset, policy[1])
    counted = {counter[0] for counter in counters}
    for key, policy in policies.items():
        if policy and key not in counted:
            found += reply.window(policy[0], window_s=policy[1])
    return found


@lru_cache(maxsize=32)  # a provider sends the same policy with every reply
def _policies(text: str) -> Mapping[object, tuple[int, int | None] | None]:
    """Limit and window by name, or in drafts 6 and 7 by limit. None where requests are not the unit."""
    policies: dict[object, tuple[int, int | None] | None] = {}
    for name, given in _items(text):
        limit, window_s = _whole(given.get("q", name)), given.get("w")
        if limit is not None and (window_s is None or _whole(window_s)):
            of_requests = str(given.get("qu", "requests")) == "requests"
            policies[_key(name)] = (limit, window_s) if of_requests else None
    return policies


def _key(name: object) -> object:
    return name if isinstance(name, int) else str(name).lower()


def _whole(value: object) -> int | None:
    return value if type(value) is int and value >= 0 else None


def _items(text: str) -> list[_Item]:
    return _parse(text, "list") or []


def _parse(text: str, shape: str) -> Any:
    if not 0 < len(text) <= _LONGEST_FIELD:
        return None
    try:
        return http_sf.parse(text.encode("ascii"), tltype=shape)
    except (http_sf.StructuredFieldError, ValueError, IndexError, OverflowError):
        return None


def x_ratelimit(reply: ReplyHead) -> list[Window]:
    """As Brave, GitHub and many others send it. Each field may be a list, with a place for each counter."""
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
    if reset is None or reset < _EPOCH_S:
        return reset
    return reply.until(reset if reset < _EPOCH_MS else reset / 1000)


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


def openai(reply: ReplyHead, unit: str = "requests") -> list[Window]:
    limit, remaining = (count(reply.get(f"x-ratelimit-{name}-{unit}")) for name in ("limit", "remaining"))
    return reply.window(limit, remaining, _duration(reply.get(f"x-ratelimit-reset-{unit}")))


def anthropic(reply: ReplyHead, unit: str = "requests") -> list[Window]:
    limit, remaining, reset = (
        reply.get(f"anthropic-ratelimit-{unit}-{name}") for name in ("limit", "remaining", "reset")
    )
    try:
        reset_s = reply.until(epoch(datetime.fromisoformat(reset.strip())))
    except (ValueError, OverflowError):
        reset_s = None
    return reply.window(count(limit), count(remaining), reset_s)


def openalex(reply: ReplyHead) -> list[Window]:
    """Its X-RateLimit fields count the day's free credits, not requests. Bought credit is used after them."""
    limit, remaining = (count(reply.get(f"x-ratelimit-{name}")) for name in ("limit", "remaining"))
    if any(
        number(reply.get(f"x-ratelimit-{name}")) for name in ("prepaid-remaining-usd", "onetime-remaining")
    ):
        remaining = None
    limit, remaining = (credits and credits // _OPENALEX_CREDITS for credits in (limit, remaining))
    return reply.window(limit, remaining, number(reply.get("x-ratelimit-reset")), DAY_S)


def crossref(reply: ReplyHead) -> list[Window]:
    """It states a limit and its window, and no count."""
    limit, window_s = count(reply.get("x-rate-limit-limit")), _duration(reply.get("x-rate-limit-interval"))
    return reply.window(limit, count(reply.get("x-rate-limit-remaining")), None, window_s) if limit else []


def _duration(text: str) -> float | None:
    """Seconds, from "1.5", "120ms" or "2m59.56s"."""
    if not _DURATION.fullmatch(text.strip()):
        return number(text)
    return sum(float(amount) * _UNIT_S[unit] for amount, unit in re.findall(_PART, text))


# Each parser, with the headers that give its dialect away. The first that finds a counter wins.
_DIALECTS: dict[Callable[[ReplyHead], list[Window]], set[str]] = {
    ietf: {"ratelimit", "ratelimit-policy", "ratelimit-limit", "ratelimit-remaining"},
    openalex: {"x-ratelimit-limit-usd"},
    crossref: {"x-rate-limit-interval"},
    x_ratelimit: {"x-ratelimit-limit", "x-ratelimit-remaining", "x-rate-limit-remaining"},
    openai: {"x-ratelimit-limit-requests", "x-ratelimit-remaining-requests"},
    anthropic: {"anthropic-ratelimit-requests-limit", "anthropic-ratelimit-requests-remaining"},
    hubspot: {"x-hubspot-ratelimit-max", "x-hubspot-ratelimit-daily"},
    shopify: {"x-shopify-shop-api-call-limit"},
}
_OF_TOKENS = {"x-ratelimit-limit-tokens", "x-ratelimit-remaining-tokens", "anthropic-ratelimit-tokens-limit"}
_NAMES = {"retry-after", "retry-after-ms", "stripe-rate-limited-reason", "x-concurrency-limit"}.union(
    _OF_TOKENS, *_DIALECTS.values()
)
_SILENCE = Signals()


def read_signals(headers: Mapping[str, str], now: float) -> Signals:
    """Read one reply's headers (names in lower case, repeated lines joined by ", "). Never raises."""
    present = _NAMES.intersection(headers)
    if not present:
        return _SILENCE
    reply = ReplyHead(headers, now)
    windows: list[Window] = []
    tokens: list[Window] = []
    if not number(reply.get("age")):  # a cache repeats counters that are no longer true
        for parser, names in _DIALECTS.items():
            if not present.isdisjoint(names) and (windows := parser(reply)):
                break
        if not present.isdisjoint(_OF_TOKENS):
            tokens = openai(reply, "tokens") or anthropic(reply, "tokens")
    return Signals(
        wait(retry_after(headers, now)),
        tuple(windows),
        too_concurrent=reply.get("stripe-rate-limited-reason").strip().endswith("-concurrency"),
        most_in_flight=count(reply.get("x-concurrency-limit")) or None,
        tokens=tokens[0] if tokens else None,
    )
