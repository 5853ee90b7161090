"""Intervals and tests for scores between 0 and 1. None of them draws random numbers."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Values: TypeAlias = NDArray[np.float64]

ALPHA = 0.05
POWER = 0.8
_EXACT_UP_TO = 400  # differences; with more, their sum is as good as normal
_LEVELS = 120  # sizes of a difference that the exact test tells apart
_quantile = NormalDist().inv_cdf
Z = _quantile(1 - ALPHA / 2)


def mean_interval(scores: Values) -> tuple[float, float]:
    """Agresti and Coull's interval, which still has a width when every score is the same."""
    return _padded_interval(scores, 0, 1, Z**2 / 2, lowest=0)


def difference_interval(differences: Values) -> tuple[float, float]:
    """For scores of 0 or 1, this is Bonett and Price's interval for paired shares."""
    largest = float(np.abs(differences).max()) or 1
    return _padded_interval(differences, -largest, largest, 1, lowest=-1)


def _padded_interval(
    values: Values, low: float, high: float, weight: float, *, lowest: float
) -> tuple[float, float]:
    """The normal interval, once `weight` made-up values are added at each of `low` and `high`."""
    count, mean = len(values) + 2 * weight, float(values.mean())
    centre = (float(values.sum()) + weight * (low + high)) / count
    variance = (float(values @ values) + weight * (low**2 + high**2)) / count - centre**2
    margin = Z * math.sqrt(variance / count)
    return max(lowest, min(mean, centre - margin)), min(1, max(mean, centre + margin))


def paired_p(differences: Values) -> float:
    """The two-sided randomisation test: how often would random signs give a sum so far from 0?"""
    differences = differences[differences != 0]
    if not len(differences):
        return 1
    if len(differences) > _EXACT_UP_TO:
        return math.erfc(abs(differences.sum()) / math.sqrt(2 * (differences @ differences)))
    sizes = np.ceil(np.abs(differences) / np.abs(differences).max() * _LEVELS - 1e-9).astype(int).clip(1)
    sizes //= np.gcd.reduce(sizes)
    chances = np.zeros(sizes.sum() + 1)  # of each sum of those sizes whose sign comes out positive
    chances[0] = 1
    for size in sizes:
        chances[size:] = chances[size:] + chances[:-size]
        chances /= 2
    smaller_side = min(sizes[differences > 0].sum(), sizes[differences < 0].sum())
    return min(1, 2 * float(chances[: smaller_side + 1].sum()))


def holm(p_values: Sequence[float]) -> list[float]:
    """Correct p-values so that ALPHA bounds the chance of any false finding among them."""
    corrected, highest = list(p_values), 0.0
    for place, at in enumerate(np.argsort(p_values)):
        corrected[at] = highest = min(1, max(highest, (len(p_values) - place) * p_values[at]))
    return corrected


def queries_needed(differences: Values, comparisons: int) -> int | None:
    """About how many queries would show a difference of the size seen, or None if none was seen."""
    if abs(mean := float(differences.mean())) < 1e-12:
        return None
    z = _quantile(1 - ALPHA / comparisons / 2)
    square = float(differences @ differences) / len(differences)
    needed = (z * math.sqrt(square) + _quantile(POWER) * float(differences.std())) ** 2 / mean**2
    needed = max(needed, len(differences) + 1, 2 + math.log2(comparisons / ALPHA))
    step = int(10 ** max(0, len(str(int(needed))) - 2))
    return math.ceil(needed / step) * step
