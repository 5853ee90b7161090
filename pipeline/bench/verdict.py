"""From each query's scores to comparisons of providers, and one sentence on who leads.

Scores lie between 0 and 1, and two providers are compared query by query. The intervals and tests at the end
of this file draw no random numbers, so a folder always gives the same verdict.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from statistics import NormalDist
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from querymill.bench.figures import LABELS, Comparison, Score, Scores

Values: TypeAlias = NDArray[np.float64]

ALPHA = 0.05
POWER = 0.8
_EXACT_UP_TO = 400  # differences; with more, their sum is as good as normal
_LEVELS = 120  # sizes of a difference that the exact test tells apart
_quantile = NormalDist().inv_cdf
Z = _quantile(1 - ALPHA / 2)


class QueryScores(NamedTuple):
    """One provider's scores on one metric, in the order of the queries. A pending query has 0."""

    values: Values
    pending: NDArray[np.bool_]


def compare(scores: Mapping[str, Mapping[str, QueryScores]]) -> list[Comparison]:
    """Take the scores by metric and provider. No winner is named whom pending queries could unseat."""
    pairs = [(metric, a, b) for metric in scores for a, b in combinations(scores[metric], 2)]
    differences = [scores[metric][a].values - scores[metric][b].values for metric, a, b in pairs]
    corrected = holm([_least_favourable_p(scores[metric][a], scores[metric][b]) for metric, a, b in pairs])
    found = []
    for (metric, a, b), each, p in zip(pairs, differences, corrected, strict=True):
        winner = None if p > ALPHA else a if each.mean() > 0 else b
        low, high = difference_interval(each)
        wins, losses = int((each > 0).sum()), int((each < 0).sum())
        needed = None if winner else queries_needed(each, len(pairs))
        found.append(
            Comparison(
                a, b, metric, float(each.mean()), low, high, p, wins, losses, winner, len(each), needed
            )
        )
    return found


def _least_favourable_p(a: QueryScores, b: QueryScores) -> float:
    """As if the one who trails had full marks for its pending queries."""
    leader, other = (a, b) if a.values.mean() > b.values.mean() else (b, a)
    differences = leader.values - np.where(other.pending, 1, other.values)
    return paired_p(differences) if differences.sum() > 0 else 1


def verdict(scores: Scores) -> str:
    if not scores.metrics:
        return _unjudged(scores)
    if shortfalls := [each.shortfall for each in scores.providers if each.shortfall]:
        return f"No verdict: {_listed(shortfalls)}. Put that right, and run the benchmark again."
    if not any(getattr(each, name) for each in scores.providers for name in scores.metrics):
        return "No verdict: no hit of any provider matches the gold. Check the gold against some of the hits."
    metric = next(iter(scores.metrics))
    best, *others = sorted(scores.providers, key=lambda each: -getattr(each, metric))
    on = f"on {LABELS[metric]} over {scores.judged[metric]:,} queries"
    if not others:
        low, high = best.intervals[metric]
        said = (
            f"{best.provider} scores {getattr(best, metric):.3f} {on} (95% interval {low:.3f} to {high:.3f})"
        )
        return said + _caveat(scores.providers)
    with_best = {
        (each.metric, each.b if each.a == best.provider else each.a): each
        for each in scores.comparisons
        if best.provider in (each.a, each.b)
    }
    level = [each for each in others if not with_best[metric, each.provider].winner]
    if not level:
        rest = _listed([f"{getattr(each, metric):.3f} for {each.provider}" for each in others])
        said = f"{best.provider} leads {on}, with {getattr(best, metric):.3f} against {rest}"
        return said + _caveat(scores.providers)
    tied = _listed([f"{each.provider} ({getattr(each, metric):.3f})" for each in (best, *level)])
    said = f"No difference shows between {tied} {on}"
    if not (best.pending or level[0].pending):
        said += _outlook(with_best[metric, level[0].provider])
    elsewhere = (with_best[name, level[0].provider] for name in scores.metrics)
    if won := next((each for each in elsewhere if each.winner), None):
        loser = won.b if won.winner == won.a else won.a
        said += f"; {won.winner} does lead {loser} on {LABELS[won.metric]}"
    if behind := [each.provider for each in others if each not in level]:
        said += f"; {best.provider} leads {_listed(behind)}"
    return said + _caveat(scores.providers)


def _outlook(closest: Comparison) -> str:
    if closest.queries_needed:
        return f", and about {closest.queries_needed:,} queries would tell whether the gap is real"
    gap = max(closest.high, -closest.low)
    return f": any gap is likely under {gap:.3f}, and about {4 * closest.queries:,} queries would halve that"


def _caveat(providers: Sequence[Score]) -> str:
    counts = [
        f"{count:,} {word} for {each.provider}"
        for each in providers
        for word, count in (("failed", each.failed), ("pending", each.pending))
        if count
    ]
    return f"; unanswered queries score 0 ({_listed(counts)})." if counts else "."


def _unjudged(scores: Scores) -> str:
    if scores.load:
        knees = [
            f"{each.provider} levels off at about {each.knee:,.1f} queries a second"
            if each.knee
            else f"{each.provider} showed no knee"
            for each in scores.load
        ]
        return f"Under load, {_listed(knees)}."
    return "Quality was not judged, so nobody leads: give --gold-answer, --gold-urls or --qrels."


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))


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
