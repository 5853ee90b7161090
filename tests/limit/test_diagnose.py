import random

import pytest
from support.pacing import EPOCH, Provider, enforcer, family_of, simulate

from querymill.sandbox.limits import ENFORCERS
from querymill.stages.limit.diagnose import Diagnosis, diagnose
from querymill.stages.limit.rates import Policy, Rate

EXPLORE = Policy(explore=True)


@pytest.mark.parametrize("name", ENFORCERS)
@pytest.mark.parametrize(("rate", "window_s", "counted"), [(40, 1, False), (10, 10, True)])
def test_probing_shows_the_family_and_its_size(name, rate, window_s, counted):
    trace = simulate(Provider(enforcer(name, rate, window_s, count_rejected=counted)), 1200, EXPLORE)
    found = diagnose(trace.attempts)
    assert found.family == family_of(name)
    assert Rate.parse(found.rate).per_second == pytest.approx(rate, rel=0.05)
    if name == "token-bucket":
        assert found.burst == pytest.approx(rate * window_s, rel=0.15)
    else:
        assert found.window_s == window_s
    assert found.family in found.describe()
    assert trace.refused < 0.1


def test_probing_stays_under_a_ceiling_and_then_finds_nothing():
    trace = simulate(Provider(enforcer("sliding-log", 40)), 500, Policy(Rate(20, 1), explore=True))
    assert trace.rate() <= 20
    assert diagnose(trace.attempts).describe() == "Not enough evidence: no request was throttled."


@pytest.mark.parametrize("share", [0.01, 0.2, 0.9])
@pytest.mark.parametrize("even", [False, True])
def test_random_refusals_are_no_limit(share, even):
    rng = random.Random(1)
    times = [n / 20 if even else rng.uniform(0, 100) for n in range(2000)]
    found = diagnose([(EPOCH + at, 1, rng.random() < share) for at in times])
    assert (found.family, found.rate, found.confidence) == (None, None, 0)


@pytest.mark.parametrize(
    "attempts",
    [
        [],
        [(EPOCH, 1, True)],
        [(EPOCH + n, 1, True) for n in range(50)],
        [(EPOCH, 1, n % 2 == 0) for n in range(50)],
        [(EPOCH + n / 10, 1, 200 < n < 300) for n in range(600)],
    ],
    ids=["none", "one", "all refused", "one instant", "one outage"],
)
def test_a_thin_record_is_not_enough_evidence(attempts):
    assert diagnose(attempts).describe().startswith("Not enough evidence: ")


@pytest.mark.parametrize(
    ("per_second", "window_s", "text"),
    [
        (39.96, None, "40/s"),
        (1234.5, None, "1234/s"),
        (0.5, None, "30/min"),
        (10, 60, "600/min"),
        (3, 7, "21/7s"),
    ],
)
def test_the_rate_can_be_pasted_into_a_config(per_second, window_s, text):
    assert Diagnosis("sliding window", per_second, window_s=window_s).rate == text
    assert Rate.parse(text).per_second == pytest.approx(per_second, rel=0.01)
