"""Fits each kind of enforcer to a record of requests, by replaying the record through it.

Given its shape (a refill rate, or a window's length and phase), a model says how full the enforcer was at
each request. If the shape is right, one level separates the refused from the accepted: the capacity.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_USUAL_WINDOWS_S = (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30, 45, 60, 120, 300, 600, 900, 3600)
_MOST_REFUSALS = 300  # these many are looked at, with their neighbours and a spread of the rest
_SPREAD = 500
_JITTER_S = 0.015  # how unevenly requests may travel; a model is given this much benefit of the doubt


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
        if len(refusals) > _MOST_REFUSALS:  # in runs, so that whole bursts are kept
            refusals = refusals[np.arange(len(refusals)) // 20 % -(-len(refusals) // _MOST_REFUSALS) == 0]
        near = (refusals[:, None] + np.array([-12, -5, -2, -1, 1, 2, 4])).ravel().clip(0, len(at) - 1)
        accepted = np.union1d(near, _spread(len(at), _SPREAD))
        self.sample = np.union1d(refusals, accepted[~refused[accepted]])
        self.times, self.verdicts = at[self.sample], refused[self.sample]
        self.grace = np.where(self.verdicts, -_JITTER_S, _JITTER_S)
        self.weights = weight[self.sample]
        self.through = self.before[self.sample] + self.weights
        # A bucket may fill up in a long gap, so the request after it must be looked at.
        after_gaps = np.argsort(np.diff(at))[-500:] + 1
        self.grid = np.union1d(np.union1d(self.sample, after_gaps), _spread(len(at), 2000))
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
        odd = [w for w in range(7, 121) if w not in _USUAL_WINDOWS_S and w < span]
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
    fits = sorted(_counter(record, w, w * step / 16) for w in windows for step in range(16))
    counters = [_refine(partial(_counter, record, f.window_s), f.phase, f.window_s / 16, 4) for f in fits[:5]]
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
    while len(firsts) < 300 and firsts[-1] < len(record.at):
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
