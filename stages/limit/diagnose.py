"""Names the kind of limit behind a record of attempts, or says that the record does not show it.

The record is replayed through a token bucket, a fixed window and a sliding window (log and counter). Given
its shape (a refill rate, or a window's length and phase), a model says how full the provider was at each
request. If the shape is right, one level separates the refused from the accepted: the capacity. The model
with the fewest mistakes wins, and the confidence says how clearly it leads.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Family = Literal["token bucket", "fixed window", "sliding window"]

Floats = NDArray[np.float64]

_FEWEST_REFUSALS = 5
_FEWEST_BURSTS = 2
_MOST_ATTEMPTS = 300_000
_SURE_ENOUGH = 0.8
_MOST_WRONG, _LEAST_EXPLAINED = 0.4, 0.15  # shares of a blind guess's mistakes, for a model to count

_USUAL_WINDOWS_S = (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30, 45, 60, 120, 300, 600, 900, 3600)
_ODD_WINDOWS_S = range(7, 121)
_JITTER_S = 0.015  # how unevenly requests may travel; a model is given this much benefit of the doubt
# A sample of the record is looked at, which keeps the search quick.
_MOST_REFUSALS, _RUN = 300, 20  # refusals, in runs so that whole bursts are kept,
_NEIGHBOURS = (-12, -5, -2, -1, 1, 2, 4)  # with the requests so far from each,
_SPREAD = 500  # and so many of the rest
_GRID = 2000  # points at which a bucket's level is followed
_PHASES = 16  # that are tried for a sliding counter, before refining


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

    records = [Record(at, weight, refused, counted) for counted in (False, True)]
    windows = sorted({window_s for record in records for window_s in record.windows()})
    models: dict[Family, Callable[[Record], Fit]] = {
        "token bucket": token_bucket,
        "fixed window": lambda record: fixed_window(record, windows),
        "sliding window": lambda record: sliding_window(record, windows),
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
    if best.errors > _MOST_WRONG * guess or explained < max(3, _LEAST_EXPLAINED * guess):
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


class Fit(NamedTuple):
    errors: float  # requests that the model gets wrong
    capacity: float
    window_s: float  # for a bucket, the time to refill one permit
    phase: float = 0.0


class Record:
    """Requests in order of time. `counted`: refused requests use up permits too."""

    def __init__(self, at: Floats, weight: Floats, refused: NDArray[np.bool_], counted: bool) -> None:
        self.at, self.refused = at, refused
        self.before = np.concatenate(([0.0], np.cumsum(weight if counted else weight * ~refused)))
        refusals = np.flatnonzero(refused)
        if len(refusals) > _MOST_REFUSALS:
            refusals = refusals[np.arange(len(refusals)) // _RUN % -(-len(refusals) // _MOST_REFUSALS) == 0]
        near = (refusals[:, None] + np.array(_NEIGHBOURS)).ravel().clip(0, len(at) - 1)
        accepted = np.union1d(near, _spread(len(at), _SPREAD))
        self.sample = np.union1d(refusals, accepted[~refused[accepted]])
        self.times, self.verdicts = at[self.sample], refused[self.sample]
        self.grace = np.where(self.verdicts, -_JITTER_S, _JITTER_S)
        self.weights = weight[self.sample]
        self.through = self.before[self.sample] + self.weights
        # A bucket may fill up in a long gap, so the request after it must be looked at.
        after_gaps = np.argsort(np.diff(at))[-_SPREAD:] + 1
        self.grid = np.union1d(np.union1d(self.sample, after_gaps), _spread(len(at), _GRID))
        self.in_grid = np.searchsorted(self.grid, self.sample)
        self.refusals = int(self.verdicts.sum())

    def forgo_grace(self) -> None:
        self.grace = np.zeros_like(self.grace)

    def count_before(self, times: Floats) -> Floats:
        return self.before[np.searchsorted(self.at, times)]

    def judge(self, levels: Floats, window_s: float, phase: float = 0.0) -> Fit:
        """Choose the capacity that makes the fewest mistakes."""
        order = np.argsort(levels)
        levels, refused = levels[order], self.verdicts[order]
        refused_below = np.cumsum(refused)
        accepted_above = (len(order) - self.refusals) - np.cumsum(~refused)
        errors = np.where(np.diff(levels, append=np.inf) > 1e-9, refused_below + accepted_above, np.inf)
        best = int(np.argmin(errors))
        capacity = levels[best : best + 2].mean()
        return Fit(float(errors[best]), float(capacity), window_s, phase)

    def reopenings(self) -> Floats:
        """Moments at which refusals stopped, the most sharply timed first."""
        last = np.flatnonzero(self.refused[:-1] & ~self.refused[1:])
        last = last[np.argsort(self.at[last + 1] - self.at[last])]
        return np.concatenate(
            [(self.at[last[:10]] + self.at[last[:10] + 1]) / 2, self.at[last[:10] + 1] - 1e-6]
        )

    def windows(self) -> list[float]:
        """The usual lengths, and the whole seconds that best fit a sliding or a fixed window."""
        span = self.at[-1] - self.at[0]
        odd = [w for w in _ODD_WINDOWS_S if w not in _USUAL_WINDOWS_S and w < span]
        likely = sorted(odd, key=lambda w: _log(self, w).errors)[:2]
        for start in self.reopenings()[:2]:
            likely += sorted(odd, key=lambda w: _fixed(self, w, start).errors)[:1]
        return sorted({*likely, *(w for w in _USUAL_WINDOWS_S if w < span)}) or [1]


def token_bucket(record: Record) -> Fit:
    at, before = record.at[record.grid], record.before[record.grid]

    def fit(gap_s: float) -> Fit:
        ahead = before - at / gap_s
        lowest = np.minimum.accumulate(np.concatenate((ahead[:1], ahead[:-1])))
        backlog = (ahead - lowest)[record.in_grid]
        # Too much grace would let a fast bucket explain anything.
        most = 0.1 * max(backlog[record.verdicts].mean() - 1, 0)
        backlog -= (record.grace / gap_s).clip(-most, most)
        return record.judge(backlog.clip(0) + record.weights, gap_s)

    # Between two refusals with no chance to fill up, a bucket gives exactly its rate.
    refusals = np.flatnonzero(record.refused)
    ends = refusals[_spread(len(refusals), 14)]
    pairs = [(a, b) for a in ends for b in ends if record.before[b] > record.before[a]]
    gaps = [(record.at[b] - record.at[a]) / (record.before[b] - record.before[a]) for a, b in pairs]
    mean = max(record.at[-1] - record.at[0], 1e-3) / max(record.before[-1], 1)
    fits = sorted(fit(gap) for gap in [*gaps, *(mean * np.geomspace(0.1, 2, 60))] if gap > 0)
    return min(_refine(fit, start.window_s, 0.03 * start.window_s, 5) for start in fits[:3])


def fixed_window(record: Record, windows: Sequence[float]) -> Fit:
    starts = record.reopenings()
    fits = sorted(_fixed(record, w, start) for w in windows for start in starts)
    refined = [_refine(partial(_fixed, record, fit.window_s), fit.phase, 0.05, 2) for fit in fits[:2]]
    return min(refined + [_opened_by_a_hit(record, w) for w in windows])


def sliding_window(record: Record, windows: Sequence[float]) -> Fit:
    """The better of a log and a counter."""
    fits = sorted(_counter(record, w, w * step / _PHASES) for w in windows for step in range(_PHASES))
    counters = [
        _refine(partial(_counter, record, f.window_s), f.phase, f.window_s / _PHASES, 4) for f in fits[:5]
    ]
    return min(counters + [_log(record, w) for w in windows])


def _log(record: Record, window_s: float) -> Fit:
    return record.judge(
        record.through - record.count_before(record.times + record.grace - window_s), window_s
    )


def _fixed(record: Record, window_s: float, phase: float) -> Fit:
    times = record.times + record.grace
    starts = times - (times - phase) % window_s + record.grace
    return record.judge(record.through - record.count_before(starts), window_s, phase)


def _opened_by_a_hit(record: Record, window_s: float) -> Fit:
    """A fixed window that starts with the first request after the last one ended, as Express's does."""
    firsts = [0]
    while len(firsts) < _MOST_REFUSALS and firsts[-1] < len(record.at):
        firsts.append(int(record.at.searchsorted(record.at[firsts[-1]] + window_s)))
    starts = record.at[firsts[:-1]]
    opened = (np.searchsorted(starts, record.times + record.grace, side="right") - 1).clip(0)
    return record.judge(record.through - record.count_before(starts[opened]), window_s)


def _counter(record: Record, window_s: float, phase: float) -> Fit:
    times = record.times + record.grace
    into = (times - phase) % window_s
    at_start = record.count_before(times - into)
    previous = at_start - record.count_before(times - into - window_s)
    return record.judge(record.through - at_start + previous * (1 - into / window_s), window_s, phase)


def _refine(fit: Callable[[float], Fit], centre: float, reach: float, rounds: int) -> Fit:
    """Search ever more finely around the middle of the best stretch."""
    for _ in range(rounds):
        tried = [(fit(value), value) for value in centre + reach * np.linspace(-1, 1, 9)]
        fewest = min(found.errors for found, _ in tried)
        ties = [pair for pair in tried if pair[0].errors == fewest]
        best, centre = ties[len(ties) // 2]
        reach /= 3
    return best


def _spread(length: int, most: int) -> NDArray[np.intp]:
    return np.linspace(0, length - 1, min(length, most)).astype(np.intp)
