"""Names the kind of limit behind a record of attempts, or says that the record does not show it."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct

Family = Literal["token bucket", "fixed window", "sliding window"]

_FEWEST_REFUSALS = 5
_FEWEST_BURSTS = 2
_MOST_ATTEMPTS = 300_000
_SURE_ENOUGH = 0.8


class Diagnosis(Struct, frozen=True):
    family: Family | None = None  # None: not enough evidence
    per_second: float | None = None
    burst: int | None = None  # a token bucket's size
    window_s: float | None = None  # a window's length
    confidence: float = 0.0  # from 0 to 1: how clearly the family beats the other two
    reason: str = ""  # why the evidence is not enough

    @property
    def rate(self) -> str | None:
        """The limit as the `rate` setting takes it."""
        if self.per_second is None:
            return None
        period_s = self.window_s or (1 if self.per_second >= 1 else 60 if self.per_second >= 1 / 60 else 3600)
        count = self.per_second * period_s
        amount = f"{count:.0f}" if self.window_s or count >= 100 else f"{count:.3g}"
        return f"{amount}/" + {1: "s", 60: "min", 3600: "h"}.get(round(period_s), f"{period_s:.0f}s")

    def describe(self) -> str:
        if self.family is None:
            return f"Not enough evidence: {self.reason}."
        burst = f" with a burst of about {self.burst:,}" if self.burst else ""
        return f"A {self.family} of about {self.rate}{burst} (confidence {self.confidence:.0%})."


def diagnose(attempts: Sequence[tuple[float, int, bool]]) -> Diagnosis:
    """Diagnose one account from the (epoch start, weight, throttled) of its requests, in any order."""
    if not any(throttled for _, _, throttled in attempts):
        return Diagnosis(reason="no request was throttled")

    import numpy as np  # slow to import, and few commands get this far

    from querymill.stages.limit import enforcement

    table = np.array(attempts, dtype=float)
    table = table[np.argsort(table[:, 0], kind="stable")]
    if len(table) > _MOST_ATTEMPTS:  # keep the stretch with the most refusals
        total = np.concatenate(([0], np.cumsum(table[:, 2])))
        first = int(np.argmax(total[_MOST_ATTEMPTS:] - total[:-_MOST_ATTEMPTS]))
        table = table[first : first + _MOST_ATTEMPTS]
    at, weight, refused = table[:, 0] - table[0, 0], table[:, 1], table[:, 2] > 0
    bursts = int((refused[:-1] & ~refused[1:]).sum())
    if at[-1] < 1:
        return Diagnosis(reason="the requests span less than a second")
    if refused.sum() < _FEWEST_REFUSALS or bursts < _FEWEST_BURSTS:
        return Diagnosis(reason=f"throttling was too rare ({refused.sum():,} of {len(at):,} requests)")

    records = [enforcement.Record(at, weight, refused, counted) for counted in (False, True)]
    windows = sorted({window_s for record in records for window_s in record.windows()})
    models: dict[Family, Callable[[enforcement.Record], enforcement.Fit]] = {
        "token bucket": enforcement.token_bucket,
        "fixed window": lambda record: enforcement.fixed_window(record, windows),
        "sliding window": lambda record: enforcement.sliding_window(record, windows),
    }
    (best, family), (second, rival), _ = sorted(
        (min(map(fit, records)), name) for name, fit in models.items()
    )

    # Where traffic is even, the benefit of the doubt explains any refusal. So the winner must also beat a
    # blind guess without it.
    guess = min(records[0].refusals, len(records[0].sample) - records[0].refusals)
    for record in records:
        record.forgo_grace()
    windows = [best.window_s]
    explained = guess - min(map(models[family], records)).errors
    if best.errors > 0.4 * guess or explained < max(3, 0.15 * guess):
        return Diagnosis(reason="no single rate limit explains which requests were throttled")
    # Jitter costs even the right model some mistakes, so a lead counts for less the more of them there are.
    lead = (second.errors - best.errors) / math.sqrt(second.errors + best.errors + 1)
    confidence = min(math.erf(lead / math.sqrt(2)), 0.99)
    if confidence < _SURE_ENOUGH:
        return Diagnosis(reason=f"a {family} and a {rival} explain the throttling about equally well")
    capacity = max(1, round(best.capacity - 0.25))  # it lies between two counts, and the lower passed
    if family == "token bucket":
        return Diagnosis(family, 1 / best.window_s, burst=capacity, confidence=confidence)
    return Diagnosis(family, capacity / best.window_s, window_s=best.window_s, confidence=confidence)
