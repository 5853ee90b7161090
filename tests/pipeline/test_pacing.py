"""Pacing, as the provider sees it."""

import pytest
import trio
from support.virtual import Providers, client, hits, mill, numbered, statuses

from querymill.sandbox.limits import ENFORCERS
from querymill.sandbox.settings import SandboxSettings
from querymill.sandbox.transport import SandboxTransport


def sandbox(**settings):
    return SandboxTransport(SandboxSettings(canned=True, **settings), transit=0.005)


@pytest.mark.parametrize("enforcer", ENFORCERS)
async def test_a_stated_limit_draws_no_429(autojump_clock, enforcer):
    provider = sandbox(rate="40/s", enforcer=enforcer)
    results = await mill(numbered(400), Providers(a=provider), each={"rate": "40/s"})
    assert statuses(results) == {"ok": 400}
    assert [seen.status for seen in provider.log] == [200] * 400
    assert 399 / (provider.log[-1].time - provider.log[0].time) >= 0.87 * 40


async def test_pacing_is_by_time_not_by_concurrency(autojump_clock):
    provider = sandbox(rate="1/s", enforcer="sliding-log", latency=0.005, jitter=0)
    await mill(numbered(30), Providers(a=provider), each={"rate": "1/s", "concurrency": 1})
    assert [seen.status for seen in provider.log] == [200] * 30


@pytest.mark.parametrize("rate", ["auto", "50/s"])
async def test_a_hidden_limit_is_found(autojump_clock, rate):
    provider = sandbox(rate="5/s", enforcer="sliding-log")
    results = await mill(numbered(600), Providers(a=provider), each={"rate": rate})
    assert statuses(results) == {"ok": 600}
    late = provider.log[-300:]
    assert sum(seen.status == 429 for seen in late) <= 6
    assert 300 / (late[-1].time - late[0].time) > 4


async def test_concurrency_is_never_passed(autojump_clock):
    providers = Providers(latency=5)
    await mill(numbered(100), providers, each={"concurrency": 7})
    assert providers.most_in_flight == 7


@pytest.mark.parametrize(("shared", "seconds"), [(False, 10), (True, 20)])
async def test_keys_add_up_unless_they_share_a_limit(autojump_clock, monkeypatch, shared, seconds):
    monkeypatch.setenv("KEY_B", "second-key-0123456789")
    table = {"api_key_env": ["TEST_KEY", "KEY_B"], "shared_limit": shared, "rate": "10/s"}
    await mill(numbered(180), Providers(), each=table)
    assert trio.current_time() == pytest.approx(seconds, rel=0.03)


async def test_spread_adds_the_rates_of_a_chain(autojump_clock):
    providers = Providers(a=hits, b=hits)
    results = await mill(numbered(360), providers, spread=True, a={"rate": "10/s"}, b={"rate": "30/s"})
    assert trio.current_time() == pytest.approx(10, rel=0.03)
    assert len(providers.queries("a")) == pytest.approx(90, abs=2)
    assert not any(result.warnings for result in results)


async def test_an_interactive_query_takes_the_next_permit_behind_10000_bulk_ones(autojump_clock):
    providers = Providers()
    async with client(providers, each={"rate": "1/s"}) as searcher, trio.open_nursery() as nursery:
        for query in numbered(10_000):
            nursery.start_soon(lambda query: searcher.search(query, priority="bulk"), query)
        await trio.sleep(5)
        sent = len(providers.calls)
        await searcher.search("urgent")
        assert providers.queries()[sent:] == ["urgent"]
        nursery.cancel_scope.cancel()


async def test_an_urgent_duplicate_promotes_the_query_that_it_waits_for(autojump_clock):
    providers = Providers()
    async with client(providers, each={"rate": "1/s"}) as searcher, trio.open_nursery() as nursery:
        for query in numbered(100):
            nursery.start_soon(lambda query: searcher.search(query, priority="bulk"), query)
        await trio.sleep(5)
        waiting = next(query for query in numbered(100) if query not in providers.queries())
        with trio.fail_after(1.2):
            assert (await searcher.search(waiting)).source == "duplicate"
        nursery.cancel_scope.cancel()
