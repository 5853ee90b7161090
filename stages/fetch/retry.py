"""How long to try, and how long to wait between tries."""

import re
from typing import Annotated

from msgspec import Meta, Struct

from querymill.stages.records import FailureKind

Seconds = Annotated[float, Meta(ge=0, le=366 * 86400)]
TRANSIENT: frozenset[FailureKind] = frozenset({"overloaded", "server", "network", "bad_response", "timeout"})
WRONG_PLACE = frozenset({404, 405, *range(300, 400)})  # statuses that suggest a wrong URL
OVERLOADED_FACTOR = 4
TIMEOUT_FACTOR = 2.0


class RetrySettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The `[retry]` table."""

    max_retries: Annotated[int, Meta(ge=0, le=100)] = 3
    chain_attempts: Annotated[int, Meta(ge=1, le=100)] = 2
    base_delay: Seconds = 0.5
    max_delay: Seconds = 60
    timeout: Annotated[float, Meta(gt=0, le=86400)] = 30
    ceiling: Seconds = 300
    max_pause: Seconds = 3600

    def backoff(self, kind: FailureKind, tries: int, draw: float) -> float:
        """Full jitter: `draw` is uniform in [0, 1)."""
        base = self.base_delay * (OVERLOADED_FACTOR if kind == "overloaded" else 1)
        return draw * min(self.max_delay, base * 2.0 ** max(0, tries - 1))

    def timeout_after(self, timeouts: int) -> float:
        return min(self.timeout * TIMEOUT_FACTOR ** min(timeouts, 20), max(self.timeout, self.ceiling))


def simplified(text: str) -> str:
    """The plain words of a query: no operators, exclusions, quotes or stray symbols."""
    text = re.sub(r"(?<!\S)(-\S+|[a-z]+:\S+|OR|AND)(?!\S)", " ", text)
    return " ".join(re.sub(r"""["“”()\[\]{}<>|\\^~*?!:;=&%@`\x00-\x1f]""", " ", text).split())
