from itertools import product

import numpy as np
import pytest

from querymill.bench.verdict import (
    QueryScores,
    compare,
    difference_interval,
    holm,
    mean_interval,
    paired_p,
    queries_needed,
)


def simulated(random, recalls, queries):
    """Comparisons of independent providers, which find an answer so often, at a random rank."""
    marks = {"answer_recall": {}, "mrr": {}}
    for name, recall in zip("abcd", recalls, strict=False):
        found, pending = (random.random(queries) < recall).astype(float), np.zeros(queries, bool)
        marks["answer_recall"][name] = QueryScores(found, pending)
        marks["mrr"][name] = QueryScores(found / random.integers(1, 4, queries), pending)
    return compare(marks)


@pytest.mark.parametrize(("providers", "queries"), [(2, 20), (2, 200), (2, 1500), (4, 60)])
def test_equal_providers_are_seldom_called_different(providers, queries):
    random = np.random.default_rng(1)
    trials = [simulated(random, [0.6] * providers, queries) for _ in range(500)]
    assert np.mean([any(each.winner for each in trial) for trial in trials]) <= 0.06


def test_a_lead_of_20_points_over_200_queries_is_found():
    random = np.random.default_rng(2)
    assert np.mean([simulated(random, [0.4, 0.6], 200)[0].winner == "b" for _ in range(300)]) >= 0.8


def test_the_paired_test_equals_trying_every_sign():
    differences = np.array([1, 0.5, -0.25, 1, 0, 0.75, -0.5, 1 / 3, 1])
    sums = np.array(list(product((-1, 1), repeat=len(differences)))) @ differences
    assert paired_p(differences) == pytest.approx(np.mean(abs(sums) >= differences.sum() - 1e-9))
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])


@pytest.mark.parametrize("share", [0.03, 0.5])
def test_intervals_cover_the_truth(share):
    draws = (np.random.default_rng(3).random((1000, 2, 50)) < share).astype(float)
    assert np.mean([low <= share <= high for low, high in map(mean_interval, draws[:, 0])]) >= 0.92
    gaps = map(difference_interval, draws[:, 0] - draws[:, 1])
    assert np.mean([low <= 0 <= high for low, high in gaps]) >= 0.92


def test_the_queries_said_to_be_needed_do_tell():
    seen = np.array([1.0] * 25 + [-1.0] * 18 + [0.0] * 57)
    random, needed = np.random.default_rng(4), queries_needed(seen, 1)
    assert 0.7 < np.mean([paired_p(random.choice(seen, needed)) <= 0.05 for _ in range(300)]) < 0.9


def test_pending_queries_decide_nothing():
    def winner(pending):
        late = np.arange(100) < pending
        marks = {
            "a": QueryScores(np.ones(100), np.zeros(100, bool)),
            "b": QueryScores(1.0 * (np.arange(100) >= 40), late),
        }
        return compare({"mrr": marks})[0].winner

    assert [winner(0), winner(5), winner(40)] == ["a", "a", None]
