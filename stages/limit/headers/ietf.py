"""The IETF's RateLimit and RateLimit-Policy fields, drafts 6 to 12."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import http_sf

from querymill.stages.http.messages import number
from querymill.stages.limit.headers.values import ReplyHead, count
from querymill.stages.limit.signals import Window

_LONGEST_FIELD = 4096

Item = tuple[Any, Mapping[str, Any]]


def windows(reply: ReplyHead) -> list[Window]:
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


def _items(text: str) -> list[Item]:
    return _parse(text, "list") or []


def _parse(text: str, shape: str) -> Any:
    if not 0 < len(text) <= _LONGEST_FIELD:
        return None
    try:
        return http_sf.parse(text.encode("ascii"), tltype=shape)
    except (http_sf.StructuredFieldError, ValueError, IndexError, OverflowError):
        return None
