"""The pacer against each enforcer, with latency and jitter, in simulated time."""

import math

import msgspec
import pytest
from support.pacing import AUTO, Provider, enforcer, most_admitted, simulate

from querymill.sandbox.limits import ENFORCERS
from querymill.stages.limit.rates import Policy, Rate

each_enforcer = pytest.mark.parametrize("name", ENFORCERS)


def behind(name, rate, window_s=1, **options):
    return Provider(enforcer(name, rate, window_s), **options)


class Changing:
    """One enforcer after another, each from so many seconds after the first request."""

    def __init__(self, stages):
        self.stages, self.began = stages, None

    def admit(self, now, weight):
        self.began = self.began or now
        return self.stages[max(at for at in self.stages if at <= now - self.began)].admit(now, weight)


@each_enforcer
def test_a_stated_limit_is_never_refused(name):
    trace = simulate(behind(name, 40), 1200, Policy(Rate(40, 1)))
    assert trace.refused == 0
    assert trace.rate() >= 0.87 * 40


@each_enforcer
@pytest.mark.parametrize("seed", range(3))
def test_a_short_run_from_cold(name, seed):
    trace = simulate(Provider(enforcer(name, 40, count_rejected=seed == 1)), 1200, seed=seed)
    assert trace.rate() >= 0.8 * 40
    assert trace.refused <= 0.02


@each_enforcer
@pytest.mark.parametrize(("rate", "window_s"), [(1, 1), (300, 1), (7, 60)])
def test_a_long_run_from_cold(name, rate, window_s):
    trace = simulate(behind(name, rate, window_s), 21_000)
    assert trace.rate() >= 0.9 * most_admitted(name, rate, window_s)
    assert trace.refused <= 0.005
    assert len(msgspec.msgpack.encode(trace.pacer)) < 1000


@each_enforcer
@pytest.mark.parametrize("dialect", ["ietf-8", "x-ratelimit"])
def test_headers_spare_the_refusals(name, dialect):
    trace = simulate(behind(name, 40, dialect=dialect), 1200)
    assert trace.rate() >= 0.88 * 40
    assert trace.refused <= 0.002


@each_enforcer
@pytest.mark.parametrize("policy", [AUTO, Policy(Rate(50, 1)), Policy(unlimited=True)])
def test_a_hidden_limit_of_five_a_second_is_found(name, policy):
    trace = simulate(behind(name, 5), 2000, policy)
    most = most_admitted(name, 5, 1)
    assert trace.rate(200) >= 0.88 * most
    assert sum(refused for _, _, refused in trace.attempts[-1000:]) <= 8
    assert trace.pacer.limit() == pytest.approx(most, rel=0.15)


@each_enforcer
@pytest.mark.parametrize("policy", [AUTO, Policy(Rate(50, 1))])
def test_a_limit_that_drops_and_comes_back_is_followed(name, policy):
    limit = Changing({0: enforcer(name, 50), 30: enforcer(name, 10), 90: enforcer(name, 50)})
    trace = simulate(Provider(limit), math.inf, policy, seconds=270)
    assert 5 < trace.rate(60, 90) < 10.5
    assert trace.rate(240, 270) > 42
    assert trace.refused < 0.01


def test_with_no_limit_it_ramps_to_thousands():
    trace = simulate(Provider(), 16_000, Policy(concurrency=500))
    assert trace.rate(10, 11) > 2000


def test_the_next_run_starts_at_what_was_learned_unless_a_rate_is_newly_stated():
    first = simulate(behind("sliding-log", 40), 2000)
    assert first.pacer.rate(Policy(Rate(100, 1))) == pytest.approx(90, rel=0.04)  # a trim may linger
    later = first.ended + 3 * 86400
    second = simulate(behind("sliding-log", 40), 200, pacer=first.pacer, start=later)
    assert second.rate(0, 2) > 34
    assert second.refused < 0.02
    upgraded = simulate(behind("sliding-log", 200), 5000, pacer=first.pacer, start=later + 86400)
    assert upgraded.rate(30) > 150


@each_enforcer
def test_batches_are_learned_by_weight(name):
    trace = simulate(behind(name, 10, 60), 40_000, weight=50)
    assert trace.rate() >= 8.5
    assert trace.refused < 0.05


@pytest.mark.parametrize("burst", [6, 40, 400])
def test_a_bare_503_that_acts_like_a_limit_is_one(burst):
    trace = simulate(Provider(enforcer("token-bucket", 40, burst=burst), refusal="overloaded"), 4000)
    assert trace.rate() >= 0.85 * 40
    assert trace.refused <= 0.015


@pytest.mark.parametrize("share", [0.01, 0.05, 0.3])
@pytest.mark.parametrize("policy", [AUTO, Policy(Rate(50, 1))])
def test_random_503s_do_not_slow_the_account(share, policy):
    trace = simulate(behind("token-bucket", 50, overloads=share), 3000, policy)
    assert trace.rate() >= 0.8 * 45 * (1 - share)


@pytest.mark.parametrize("allowed", [1, 4, 16])
def test_a_limit_on_requests_in_flight_is_found(allowed):
    trace = simulate(Provider(concurrency=allowed, work=(0.05, 0.95)), 3000)
    assert allowed <= trace.pacer.concurrency(AUTO) <= allowed + 2
    assert trace.rate() >= 0.8 * allowed / 0.53
    assert trace.refused < 0.01
