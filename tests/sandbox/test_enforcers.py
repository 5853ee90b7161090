import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from querymill.sandbox.limits import ENFORCERS

gaps = st.lists(st.sampled_from([0, 0, 0.01, 0.1, 0.25, 0.7, 3]), min_size=1, max_size=60)


def passed(enforcer, now, tries=100):
    return sum(enforcer.admit(now).allowed for _ in range(tries))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("token-bucket", [10, 2, 4, 4]),
        ("fixed-window", [10, 10, 0, 0]),
        ("sliding-counter", [10, 1, 4, 4]),
        ("sliding-log", [10, 0, 0, 10]),
    ],
)
def test_each_kind_recovers_from_a_burst_in_its_own_way(name, expected):
    enforcer = ENFORCERS[name](10, 1)
    assert [passed(enforcer, now) for now in (0.9, 1.1, 1.5, 1.9)] == expected


@pytest.mark.parametrize("name", ["token-bucket", "fixed-window", "sliding-log"])
def test_a_client_exactly_at_the_limit_is_never_refused(name):
    enforcer = ENFORCERS[name](30, 1, burst=1)
    assert all(enforcer.admit(n / 30).allowed for n in range(3000))


@pytest.mark.parametrize("name", ENFORCERS)
@given(gaps=gaps, counted=st.booleans(), weight=st.integers(1, 3))
def test_retry_after_is_exact_and_remaining_is_true(name, gaps, counted, weight):
    enforcer, now = ENFORCERS[name](5, 2, count_rejected=counted), 0
    for gap in gaps:
        now += gap
        decision = enforcer.admit(now, weight)
        assert passed(copy.deepcopy(enforcer), now, 6) == decision.remaining
        assert decision.reset_at >= now
        if not decision.allowed:
            assert copy.deepcopy(enforcer).admit(now + decision.retry_after, weight).allowed
            early = now + decision.retry_after * 0.99
            assert not copy.deepcopy(enforcer).admit(early, weight).allowed


@pytest.mark.parametrize("name", ["token-bucket", "sliding-counter", "sliding-log"])
def test_counted_rejections_starve_a_client_that_hammers(name):
    free, counted = (ENFORCERS[name](10, 1, count_rejected=flag) for flag in (False, True))
    times = [n / 50 for n in range(500)]
    assert sum(free.admit(now).allowed for now in times) >= 90
    assert sum(counted.admit(now).allowed for now in times) <= 12


@pytest.mark.parametrize("name", ENFORCERS)
def test_a_request_heavier_than_the_limit_never_passes(name):
    decision = ENFORCERS[name](5, 2).admit(0, weight=6)
    assert (decision.allowed, decision.remaining, decision.retry_after) == (False, 5, 2)
