"""An enforcer's decision, put into rate-limit headers."""

import math
from email.utils import formatdate

from querymill.sandbox.enforcers import Decision, Enforcer
from querymill.sandbox.settings import Dialect


def limit_headers(
    dialect: Dialect, enforcer: Enforcer, decision: Decision, now: float, epoch: float
) -> dict[str, str]:
    """The headers of one reply. `epoch + now` is the time in epoch seconds. Waits are rounded up."""
    if dialect == "none":
        return {}
    wait = max(decision.retry_after, enforcer.window_s if dialect == "retry-after-window" else 0)
    headers = {} if decision.allowed else {"retry-after": str(max(1, _up(wait)))}
    limit, left, reset = int(enforcer.limit), decision.remaining, _up(decision.reset_at - now)
    # The drafts allow only whole seconds for a window, and let it be left out.
    window = f";w={enforcer.window_s:.0f}" if enforcer.window_s % 1 == 0 else ""
    match dialect:
        case "ietf-6":
            headers["ratelimit-policy"] = f"{limit}{window}"
            headers |= _three("ratelimit", limit, left, reset)
        case "ietf-7":
            headers["ratelimit-policy"] = f"{limit}{window}"
            headers["ratelimit"] = f"limit={limit}, remaining={left}, reset={reset}"
        case "ietf-8":
            headers["ratelimit-policy"] = f'"search";q={limit}{window}'
            headers["ratelimit"] = f'"search";r={left};t={reset}'
        case "ietf-12":
            headers["ratelimit-policy"] = f"search;q={limit}{window}"
            headers["ratelimit"] = f"search;a={left};w={reset}"
        case "x-ratelimit":
            headers["date"] = formatdate(epoch + now, usegmt=True)
            headers |= _three("x-ratelimit", limit, left, _up(epoch + decision.reset_at))
        case "x-ratelimit-relative":
            headers |= _three("x-ratelimit", limit, left, reset)
    return headers


def _three(prefix: str, limit: int, left: int, reset: int) -> dict[str, str]:
    return {f"{prefix}-limit": str(limit), f"{prefix}-remaining": str(left), f"{prefix}-reset": str(reset)}


def _up(seconds: float) -> int:
    return math.ceil(seconds - 1e-6)
