"""The pacer's rules, one reply at a time."""

import math
from itertools import pairwise

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.pacing import AUTO, EPOCH

from querymill.stages.limit.headers import Signals, Window
from querymill.stages.limit.pacer import Feedback, Pacer, Permit
from querymill.stages.limit.rates import Policy, Rate

TEN = Policy(Rate(10, 1))
UNLIMITED = Policy(unlimited=True)


class Client:
    """Uses a pacer as the shared store does: decoded and encoded for every step."""

    def __init__(self, policy):
        self.policy, self.now, self.stored = policy, EPOCH, msgspec.msgpack.encode(Pacer())

    @property
    def pacer(self):
        return msgspec.msgpack.decode(self.stored, type=Pacer)

    def wait(self, weight=1):
        pacer = self.pacer
        ready = pacer.ready_at(self.policy, self.now, weight)
        assert math.isfinite(ready)
        assert pacer == self.pacer
        return max(0, ready - self.now)

    def take(self, weight=1, in_flight=0, late=0.0):
        self.now += self.wait(weight) + late
        pacer = self.pacer
        permit = pacer.take(self.policy, self.now, weight, in_flight)
        self.stored = msgspec.msgpack.encode(pacer)
        return permit

    def reply(self, permit, verdict="accepted", after=0.001, **signals):
        self.now += after
        pacer = self.pacer
        pacer.observe(self.policy, Feedback(permit, self.now, verdict, Signals(**signals)))
        self.stored = msgspec.msgpack.encode(pacer)

    def run(self, requests):
        for _ in range(requests):
            self.reply(self.take())


def gaps(permits):
    return [later.at - earlier.at for earlier, later in pairwise(permits)]


def near(value):
    return pytest.approx(value, abs=1e-4)


def test_a_stated_rate_is_paced_evenly_and_idleness_earns_no_burst():
    client = Client(TEN)
    client.run(30)
    client.now += 500
    assert gaps([client.take() for _ in range(20)]) == near([1 / 9] * 19)


def test_late_timers_cost_no_throughput():
    client = Client(Policy(Rate(1000, 1)))
    permits = [client.take(late=0.003 * (n % 5 == 0)) for n in range(901)]
    assert permits[-1].at - permits[0].at == pytest.approx(1, abs=0.005)


def test_a_cold_start_is_one_request_every_500_to_700_ms():
    client = Client(AUTO)
    waits = gaps([client.take() for _ in range(50)])
    assert 0.5 <= min(waits) < 0.55 < 0.65 < max(waits) <= 0.7


@pytest.mark.parametrize("policy", [AUTO, TEN, UNLIMITED])
@pytest.mark.parametrize("verdict", ["throttled", "overloaded"])
@pytest.mark.parametrize("wait", [7, 120])
def test_retry_after_is_obeyed_exactly_and_ends_with_one_probe(policy, verdict, wait):
    client = Client(policy)
    client.run(20)
    client.reply(client.take(), verdict, retry_after_s=wait)
    assert client.wait() == near(wait)
    probe = client.take()
    assert client.wait() >= 5
    client.reply(probe)
    # With no stated rate, 21 requests and a long wait may be all that a window holds.
    assert client.wait() < (wait / 15 if policy is AUTO and verdict == "throttled" else 1)


def test_a_late_retry_after_still_pauses_and_never_shortens_a_pause():
    client = Client(TEN)
    first, second, third = (client.take() for _ in range(3))
    client.reply(first, "throttled", retry_after_s=1)
    client.run(5)
    client.reply(second, "throttled", retry_after_s=30)
    client.reply(third, "throttled", after=0, retry_after_s=2)
    assert client.wait() == near(30)


def test_a_lost_probe_is_followed_by_one_more():
    client = Client(TEN)
    client.reply(client.take(), "throttled", retry_after_s=1)
    assert gaps([client.take() for _ in range(3)]) == near([5, 5])


def test_a_probe_that_fails_otherwise_frees_the_next():
    client = Client(TEN)
    client.reply(client.take(), "throttled", retry_after_s=1)
    client.reply(client.take(), "unknown")
    assert client.wait() < 0.2


def test_a_burst_of_refusals_is_one_signal():
    def rate_after(refusals):
        client = Client(Policy(Rate(100, 1)))
        client.run(1000)
        for permit in [client.take() for _ in range(refusals)]:
            client.reply(permit, "throttled", after=0)
        assert client.wait() <= 0.4
        client.run(30)
        return client.pacer.rate(client.policy)

    assert 0.75 * rate_after(1) < rate_after(20) < 90


def test_probes_come_at_the_usual_windows_and_then_minutes_apart():
    client, probes = Client(TEN), []
    for _ in range(40):
        probes.append(client.take())
        client.reply(probes[-1], "throttled")
    assert [probe.at - probes[2].at for probe in probes[3:9]] == pytest.approx(
        [0.3, 1, 3, 10, 30, 60], rel=0.03
    )
    assert max(gaps([probe for probe in probes if probe.at < EPOCH + 300])) < 62
    assert 300 < max(gaps(probes)) < 307
    assert sum(probe.at < EPOCH + 3600 for probe in probes) < 30


def test_the_lowest_plan_is_the_first_pace():
    assert gaps([client.take() for client in [Client(Policy(lowest_plan=Rate(50, 1)))] * 3]) == near(
        [1 / 45] * 2
    )
    assert gaps([client.take() for client in [Client(Policy(lowest_plan=Rate(1, 1)))] * 3]) == near(
        [1 / 0.9] * 2
    )


def test_a_rate_and_a_concurrency_that_headers_state_are_followed_up_and_down():
    client = Client(Policy(lowest_plan=Rate(1, 1)))
    for limit in (10, 3, 50):
        for _ in range(200):
            client.reply(client.take(), windows=(Window(limit, window_s=1),), most_in_flight=3)
            assert (client.pacer.rate(client.policy), client.pacer.concurrency(AUTO)) == (
                near(0.96 * limit),
                3,
            )


def test_a_transaction_run_again_gives_the_same_state():
    one, other = Client(AUTO), Client(AUTO)
    for client in (one, other):
        client.run(10)
        client.reply(client.take(), "throttled")
    assert one.stored == other.stored


def test_unlimited_is_unpaced_until_it_is_refused():
    client = Client(UNLIMITED)
    client.reply(client.take(), windows=(Window(5, 4, EPOCH + 1, 1),))
    assert gaps([client.take() for _ in range(50)]) == [0] * 49
    assert client.pacer.rate(UNLIMITED) is None
    client.reply(client.take(), "throttled")
    client.run(1)
    assert client.pacer.rate(UNLIMITED) <= 5


@pytest.mark.parametrize(("policy", "rate"), [(AUTO, 4.8), (TEN, 4.8), (Policy(Rate(2, 1)), 1.8)])
def test_headers_set_the_pace_below_any_ceiling(policy, rate):
    client = Client(policy)
    client.reply(
        client.take(), windows=(Window(300, 299, EPOCH + 60, 60), Window(9, 1, None, 86400, "quota"))
    )
    assert client.pacer.rate(policy) == near(rate)
    assert client.pacer.limit() == 5


def test_requests_in_flight_count_against_what_remains_and_stale_replies_do_not():
    client = Client(TEN)
    older, newer, _, _ = (client.take() for _ in range(4))
    client.reply(newer, windows=(Window(600, 3, EPOCH + 40, 60),))
    client.reply(older, windows=(Window(600, 500, EPOCH + 40, 60),))
    assert client.take().at < EPOCH + 1
    assert client.take().at == near(EPOCH + 40)


def test_a_provider_that_names_concurrency_has_it_cut_and_not_the_rate():
    client = Client(TEN)
    client.reply(client.take(in_flight=6), "throttled", too_concurrent=True)
    client.run(30)
    assert (client.pacer.concurrency(TEN), client.pacer.rate(TEN)) == (6, 9)


@pytest.mark.parametrize("failures", [3, 6, 12, 100])
def test_an_outage_leaves_no_mark_on_the_rate(failures):
    client = Client(TEN)
    client.run(50)
    for _ in range(failures):
        client.reply(client.take(), "overloaded")
    ended = client.now
    client.run(20)
    assert client.pacer.rate(TEN) == 9
    assert client.now - ended < 25


@pytest.mark.parametrize(("spurt", "pause"), [(1, 0.2), (5, 1.5), (5, 30)])
def test_the_rate_does_not_grow_without_demand(spurt, pause):
    client = Client(AUTO)
    for _ in range(200):
        client.now += pause
        client.run(spurt)
    assert client.pacer.rate(AUTO) < 45


def test_a_clock_that_was_set_back_blocks_nothing():
    client = Client(TEN)
    client.run(5)
    client.now -= 86400
    assert client.wait() == 0
    assert gaps([client.take() for _ in range(3)]) == near([1 / 9] * 2)


def test_a_reply_to_a_permit_of_a_lost_state_is_still_obeyed():
    client = Client(TEN)
    client.reply(Permit(EPOCH, 1, 5000), "throttled", retry_after_s=9)
    assert client.wait() == near(9)


def test_batches_of_the_advised_weight_lose_no_throughput():
    client = Client(Policy(Rate(600, 60)))
    weight = client.pacer.max_weight(client.policy)
    assert weight >= 50
    assert gaps([client.take(weight) for _ in range(5)]) == pytest.approx([weight / 9] * 4, rel=0.001)


COUNTS = st.none() | st.integers(0, 50) | st.just(10**14)
WINDOWS = st.builds(
    Window, COUNTS, COUNTS, st.none() | st.floats(EPOCH, EPOCH + 90), st.sampled_from([None, 0.001, 1, 60])
)
STEPS = st.lists(
    st.tuples(
        st.sampled_from([1, 1, 1, 2, 7, 40]),
        st.sampled_from([0, 0, 0, 0.004, 0.03, 0.5, 200_000]),
        st.sampled_from([None, "accepted", "accepted", "accepted", "throttled", "overloaded", "unknown"]),
        st.integers(0, 3),
        st.fixed_dictionaries(
            {"retry_after_s": st.sampled_from([None, None, 0, 2]), "too_concurrent": st.booleans()},
            optional={"windows": st.tuples(WINDOWS) | st.tuples(WINDOWS, WINDOWS)},
        ),
    ),
    min_size=15,
    max_size=60,
)


def play(client, steps, heaviest):
    """Take permits, with replies that come late, out of order or never."""
    permits, unanswered = [], []
    for weight, late, verdict, back, signals in steps:
        permits.append(client.take(min(weight, heaviest), len(unanswered), late))
        unanswered.append(permits[-1])
        if verdict:
            client.reply(unanswered.pop(-1 - back % len(unanswered)), verdict, after=0, **signals)
        assert len(client.stored) < 1400
        assert 1 <= client.pacer.concurrency(client.policy) <= 64
    return permits


@settings(max_examples=40)
@given(st.integers(1, 50), st.sampled_from([1, 3, 60]), st.sampled_from([0.5, 0.9, 1]), st.booleans(), STEPS)
def test_no_period_holds_more_than_a_stated_rate_whatever_the_replies(
    count, period, headroom, explore, steps
):
    client = Client(Policy(Rate(count, period), headroom=headroom, explore=explore))
    permits = play(client, steps, count)
    for first in permits:
        assert sum(p.weight for p in permits if first.at <= p.at < first.at + period - 1e-4) <= count


@settings(max_examples=30)
@given(st.sampled_from([AUTO, UNLIMITED, Policy(explore=True), Policy(unlimited=True, explore=True)]), STEPS)
def test_no_replies_leave_the_pacer_without_a_usable_rate(policy, steps):
    client = Client(policy)
    play(client, steps, 40)
    rate = client.pacer.rate(policy)
    assert rate is None or 0 < rate < math.inf
