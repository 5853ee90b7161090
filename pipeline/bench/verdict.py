"""From each query's scores to comparisons of providers, and one sentence on who leads."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from querymill.bench.figures import LABELS, Comparison, Score, Scores
from querymill.bench.inference import ALPHA, Values, difference_interval, holm, paired_p, queries_needed


class Marks(NamedTuple):
    """One provider's scores on one metric, in the order of the queries. A pending query has 0."""

    values: Values
    pending: NDArray[np.bool_]


def compare(marks: Mapping[str, Mapping[str, Marks]]) -> list[Comparison]:
    """Take the marks by metric and provider. No winner is named whom pending queries could unseat."""
    pairs = [(metric, a, b) for metric in marks for a, b in combinations(marks[metric], 2)]
    differences = [marks[metric][a].values - marks[metric][b].values for metric, a, b in pairs]
    corrected = holm([_least_favourable_p(marks[metric][a], marks[metric][b]) for metric, a, b in pairs])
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


def _least_favourable_p(a: Marks, b: Marks) -> float:
    """As if the one who trails had full marks for its pending queries."""
    leader, other = (a, b) if a.values.mean() > b.values.mean() else (b, a)
    differences = leader.values - np.where(other.pending, 1, other.values)
    return paired_p(differences) if differences.sum() > 0 else 1


def verdict(scores: Scores) -> str:
    if not scores.metrics:
        return _unjudged(scores)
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
