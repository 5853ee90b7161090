"""Limits as they are met in use, one small world of each kind. benchmarks/limits.py plays many."""

import math

import msgspec
import pytest
from support.pacing import AUTO, EPOCH, Provider, simulate
from support.worlds import TOLD_NOTHING, World, draw, play_pacer, play_pipeline

from querymill.sandbox.settings import SandboxSettings
from querymill.stages.limit.learner import UNPROVEN
from querymill.stages.limit.pacer import Pacer
from querymill.stages.limit.rates import Policy, Rate


def world(kept, queries=6000, **given):
    usual = {"latency": 1, "latency_spread": 0.4, "jitter": 0, "refusal_latency": 0.05, "canned": True}
    return World("", SandboxSettings(**usual | given), queries, kept, 1234.5)


HOURLY = {"rate": "600/h", "enforcer": "sliding-log"}
WORLDS = {
    "hour": (world(1 / 6, **HOURLY), 0.85, 0.03),
    "strays": (world(20, rate="20/s", enforcer="fixed-window", stray_rate=0.01), 0.85, 0.01),
    "slow": (world(50, 10_000, rate="50/s", latency=4), 0.85, 0.01),
    "lock-out": (world(5, rate="50/10s", enforcer="sliding-log", lockout=60), 0.65, 0.01),
    "whole window": (world(5, rate="50/10s", headers="retry-after-window"), 0.85, 0.01),
    "upgrade": (world(10, 10_000, rate="10/s", later_rate="30/s", later_after=200), 0.85, 0.01),
    "edges": (world(20, 10_000, rate="200/10s", edges=4), 0.85, 0.01),
    "visitor": (world(12, 10_000, rate="20/s", neighbour="8/s", neighbour_spell=150), 0.85, 0.01),
    "layers": (world(5, rate="20/s", second_rate="300/min", enforcer="fixed-window"), 0.85, 0.015),
    "queue": (world(4 / 3.25, 2000, rate="unlimited", workers=4, latency=3), 0.95, 0),
}


@pytest.mark.parametrize("kind", WORLDS)
def test_it_keeps_near_the_limit_and_is_seldom_refused(kind):
    played, share, refused = WORLDS[kind]
    score = play_pacer(played)
    assert score.share >= share and score.refused <= refused and not score.lost


SHORT = {
    "5 a second": (world(5, 600, rate="5/s", enforcer="sliding-log"), 0.8, 0.03),
    "a bucket, slow answers": (world(50, 1000, rate="50/s", latency=1.5), 0.8, 0.03),
    "100 a minute": (world(100 / 60, 600, rate="100/min", enforcer="sliding-log"), 0.8, 0.03),
    "Retry-After": (world(10, 600, rate="10/s", enforcer="fixed-window", headers="retry-after"), 0.8, 0.03),
    "slow refusals": (
        world(40, 1200, rate="40/s", enforcer="sliding-log", latency=2, refusal_latency=2),
        0.7,
        0.04,
    ),
}


def test_a_low_first_estimate_is_soon_put_to_the_test():
    """Refusals that count keep this window shut for twice its length, so the first estimate is half."""
    played = world(
        10, 700, rate="50/5s", enforcer="sliding-log", count_rejected=True, refusal_latency=0.13, latency=0.4
    )
    score = play_pacer(played)
    assert score.share >= 0.7 and score.refused <= 0.03


@pytest.mark.parametrize("kind", SHORT)
def test_a_short_run_is_seldom_refused_and_the_next_less(kind):
    (played, share, refused), pacer = SHORT[kind], Pacer()
    first = play_pacer(played, pacer=pacer)
    assert first.share >= share and first.refused <= refused
    second = play_pacer(played._replace(start=86400), pacer=pacer)
    assert second.share >= share and second.refused <= min(first.refused, 0.01)


@pytest.mark.parametrize("latency", [0.5, 2, 5])
def test_the_ramp_overshoots_by_few_requests_whatever_the_latency(latency):
    played = world(20, 1000, rate="20/s", enforcer="sliding-log", latency=latency, refusal_latency=latency)
    verdicts = []
    play_pacer(
        played, watch=lambda at, verdict, permit, pacer: pacer.learner.estimate or verdicts.append(verdict)
    )
    assert 0 < verdicts.count("throttled") <= 2.5 * UNPROVEN  # the window adds to the round trip


def test_a_documented_plan_spares_the_probes():
    played = world(100 / 60, 600, rate="100/min", enforcer="sliding-log")
    known = play_pacer(played, Policy(grows_to=2000, lowest_plan=Rate(100, 60)))
    assert known.share > 0.9 and known.refused < 0.7 * play_pacer(played).refused
    higher = play_pacer(
        world(1000 / 60, 3000, rate="1000/min"), Policy(grows_to=2000, lowest_plan=Rate(100, 60))
    )
    assert higher.share > 0.9


def test_the_next_run_knows_an_hourly_window():
    pacer = Pacer()
    play_pacer(world(1 / 6, 3000, **HOURLY), pacer=pacer)
    stored = msgspec.msgpack.decode(msgspec.msgpack.encode(pacer), type=Pacer)
    again = play_pacer(world(1 / 6, 1200, **HOURLY)._replace(start=86400), pacer=stored)
    cold = play_pacer(world(1 / 6, 1200, **HOURLY))
    assert again.share > 0.9 and again.refused < cold.refused / 2


def test_a_stated_concurrency_is_a_ceiling_and_a_queue_sets_a_lower_one():
    def most_in_flight(played, policy):
        seen = []
        play_pacer(played, policy, watch=lambda at, verdict, permit, pacer: seen.append(permit.in_flight + 1))
        return max(seen[-1000:])

    assert most_in_flight(world(50, 2000, rate="50/s", latency=4), Policy(concurrency=80)) == 80
    assert 8 <= most_in_flight(world(7, 2000, rate="unlimited", workers=8), TOLD_NOTHING) <= 32


def test_the_pipeline_grows_past_64_in_flight():
    score = play_pipeline(world(16, 1300, rate="unlimited", latency=4, latency_spread=0))
    assert score.share > 1.5 and not score.lost  # of what 64 would give


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("policy", [AUTO, Policy(Rate(20, 1))])
def test_a_brownout_of_503s_leaves_no_mark(policy, seed):
    class Brownout(Provider):
        def answer(self, now, weight, rng):
            self.overloads = 0.5 * (10 < now < 110)
            return super().answer(now, weight, rng)

    policy = msgspec.structs.replace(policy, concurrency=4)
    trace = simulate(Brownout(work=(0.15, 0.2)), math.inf, policy, seed=seed, start=EPOCH, seconds=150)
    assert trace.rate(130, 150) > 15


def test_refusals_beside_a_neighbour_are_not_taken_for_strays():
    for seed in range(30):
        played = world(6, 3000, rate="10/s", enforcer="fixed-window", neighbour="4/s", seed=seed)
        assert play_pacer(played._replace(start=7.3 * seed)).refused < 0.02, seed


def test_the_stops_that_end_a_ramp_are_not_taken_for_a_limit_on_requests_in_flight():
    played, *_ = SHORT["Retry-After"]
    shares = [play_pacer(played._replace(start=tick / 20)).share for tick in range(20)]
    assert min(shares) > 0.75


def test_a_lock_out_is_known_though_its_first_refusal_passed_for_a_stray():
    score = play_pacer(world(16 / 60, 3000, rate="16/min", enforcer="sliding-log", lockout=61.5, latency=2))
    assert score.share > 0.75 and score.refused < 0.01


@pytest.mark.parametrize("seed", [15, 24, 82])
def test_strays_that_are_taken_for_a_limit_do_not_wear_the_pace_down(seed):
    assert play_pacer(draw("strays", seed)).share > 0.75
