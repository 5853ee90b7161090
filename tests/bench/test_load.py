"""The climb and its knee, through the real pipeline in virtual time."""

import math
import tomllib
from itertools import count
from unittest.mock import Mock

import pytest
import trio
from msgspec.structs import replace

from querymill.bench.load import Ramp, read_curve
from querymill.bench.provider_run import ProviderSink, open_provider_run
from querymill.config.settings import make_settings
from querymill.sandbox.settings import SandboxSettings
from querymill.sandbox.transport import SandboxTransport
from querymill.stages.limit.budget import Budget
from querymill.stages.records import Query


async def climbed(most=5000, ceiling=math.inf, concurrency=64, **server):
    table = {"kind": "sandbox", "rate": "unlimited", "cost": 0.001, "concurrency": concurrency}
    setup = make_settings({"state": "memory", "providers": {"main": table}})
    [endpoint], numbers = setup.chain, count()
    endpoint.policy = replace(endpoint.policy, headroom=1)
    transport = SandboxTransport(SandboxSettings(canned=True, **server))
    log = ProviderSink(Mock(), Budget())

    async def offer(queries):
        names = [str(next(numbers)) for _ in range(queries)]
        await outbox.send([Query(name, f"query {name}", setup.options, name) for name in names])

    ramp = Ramp(log, offer, most, 2, ceiling)
    async with open_provider_run(setup, endpoint, log, trio.Event(), transport=transport) as (mill, outbox):
        await ramp.climb()
        mill.stop()
    return read_curve(endpoint, ramp), transport.log


@pytest.mark.parametrize("enforcer", ["token-bucket", "fixed-window", "sliding-log"])
async def test_the_knee_is_at_the_limit(autojump_clock, enforcer):
    curve, seen = await climbed(rate="15/s", enforcer=enforcer, headers="retry-after")
    assert curve.limited_by == "rate limit" and 0.8 * 15 <= curve.knee <= 1.1 * 15
    counted = sum(step.accepted * step.seconds for step in curve.steps)
    assert counted == pytest.approx(sum(each.status == 200 for each in seen), rel=0.02)
    assert tomllib.loads(curve.config) == {"providers": {"main": {"rate": f"{curve.knee:.0f}/s"}}}
    assert (curve.seconds_per_100k, curve.cost_per_100k_usd) == pytest.approx((1e5 / curve.knee, 100))


async def test_a_limit_by_the_minute_is_not_taken_for_a_knee(autojump_clock):
    curve, _ = await climbed(rate="100/min", enforcer="sliding-log")
    assert curve.knee is curve.config is None and "--step-seconds 60" in curve.finding


async def test_too_few_connections_are_not_the_providers_limit(autojump_clock):
    curve, _ = await climbed(rate="unlimited", latency=0.5, jitter=0, concurrency=4)
    assert curve.knee == pytest.approx(8, rel=0.1) and "rate" not in curve.config


@pytest.mark.parametrize(("caps", "why"), [({"most": 60}, "caps"), ({"ceiling": 10}, "stated rate")])
async def test_a_cap_is_no_knee(autojump_clock, caps, why):
    curve, seen = await climbed(rate="unlimited", **caps)
    assert (curve.knee, curve.limited_by) == (None, why) and len(seen) <= 60
    assert curve.seconds_per_100k == pytest.approx(1e5 / curve.steps[-1].accepted)
