"""Budgets, quotas, tiers and tenants."""

import random
from collections import Counter
from datetime import UTC, datetime

import httpx
import pytest
import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st
from support.virtual import Providers, client, error, hits, mill, numbered, statuses

import querymill
from querymill.stages.limit.quota import DAY_S, Quota
from querymill.stages.limit.store import MemoryStore

NOON_ON_THE_FIRST = datetime(2027, 4, 1, 12, tzinfo=UTC).timestamp()
ROLES = {"tenant": "tenant", "priority": "priority"}


@pytest.fixture(autouse=True)
def fixed_date(monkeypatch):
    monkeypatch.setattr("querymill.config.state.MemoryStore", lambda: MemoryStore(NOON_ON_THE_FIRST))


def rows(count, tenant="", priority="normal"):
    return [
        {"query": q, "tenant": tenant, "priority": priority} for q in numbered(count, f"{tenant} {priority}")
    ]


async def test_64_connections_and_a_budget_for_10_calls(autojump_clock):
    providers = Providers(latency=1)
    results = await mill(numbered(200), providers, budget=0.07, each={"rate": "unlimited", "concurrency": 64})
    assert len(providers.calls) == 10
    assert statuses(results) == {"ok": 10, "pending": 190}


@pytest.mark.parametrize(("real", "calls"), [(0.001, 64), (0.02, 3)])
async def test_the_real_cost_is_what_counts(autojump_clock, real, calls):
    providers = Providers(a=lambda query: hits(query, costDollars={"total": real}), latency=1)
    await mill(numbered(200), providers, budget=0.07, each={"rate": "unlimited"})
    assert len(providers.calls) == calls


@pytest.mark.parametrize(
    ("status", "body", "each"),
    [
        (504, None, {"cost": 0.01}),
        (200, {"results": [], "error": "search failed"}, {"cost": 0.01}),
        (200, {"credits": 10}, {"kind": "serper", "batch_size": 1}),
    ],
)
async def test_a_failure_that_is_stated_or_likely_to_be_billed_counts(autojump_clock, status, body, each):
    providers = Providers(a=lambda query: httpx.Response(status, json=body))
    await mill(numbered(30), providers, budget=0.05, each=each)
    assert len(providers.calls) == 5


async def test_a_spent_budget_falls_back_to_a_free_provider(autojump_clock):
    results = await mill(
        numbered(10), Providers(a=hits, b=hits), budget=0.03, a={"cost": 0.01}, b={"cost": 0}
    )
    assert Counter(result.provider for result in results) == {"a": 3, "b": 7}


async def test_a_quota_moves_work_to_the_next_provider_and_says_so(autojump_clock, caplog):
    providers = Providers(a=hits, b=hits)
    await mill(numbered(30), providers, a={"quota": "12/day"})
    assert (len(providers.queries("a")), len(providers.queries("b"))) == (12, 18)
    assert "a: its quota of 12/day is spent until 2027-04-02 00:00 UTC" in caplog.text


async def test_refused_requests_use_no_quota(autojump_clock):
    providers = Providers(
        a=lambda query: error(429, retry_after=1) if len(providers.calls) % 2 else hits(query)
    )
    results = await mill(numbered(10), providers, each={"quota": "6/month", "concurrency": 1})
    assert statuses(results) == {"ok": 6, "pending": 4}


async def test_a_client_gets_its_quota_back_the_next_day(autojump_clock):
    async with client(Providers(), each={"quota": "1/day"}) as searcher:
        await searcher.search("one")
        with pytest.raises(querymill.SearchDeferred, match="quota"):
            await searcher.search("two")
        await trio.sleep(DAY_S)
        assert (await searcher.search("two")).status == "ok"


@pytest.mark.parametrize(("count", "warned"), [(120, False), (121, True)])
async def test_a_day_20_percent_over_the_baseline_warns_once(autojump_clock, caplog, count, warned):
    await mill(numbered(count), Providers(), each={"quota": "3000/month"})
    assert caplog.text.count("the daily baseline") == warned


async def test_tiers_keep_to_their_shares(autojump_clock):
    todo = rows(50, priority="bulk") + rows(90) + rows(5, priority="interactive")
    shares = {"shares": {"bulk": 0.1, "interactive": 0.3}}
    results = await mill(todo, Providers(), columns=ROLES, each={"quota": "100/month"}, priorities=shares)
    answered = Counter(result.query.split()[0] for result in results if result.status == "ok")
    assert answered["interactive"] == 5
    assert answered["bulk"] <= 10
    assert answered["bulk"] + answered["normal"] == 70
    assert statuses(results)["pending"] == 70


async def test_bulk_waits_for_its_window(autojump_clock):
    providers = Providers()
    todo = rows(2, priority="bulk") + rows(2)
    results = await mill(todo, providers, columns=ROLES, priorities={"off_peak": "22:00-06:00"})
    assert statuses(results) == {"ok": 4}
    assert [round(time / 3600, 2) for time in providers.times()] == [0, 0, 10, 10]


async def test_quota_pacing_leaves_bulk_slows_normal_and_spares_interactive(autojump_clock):
    config = {"each": {"quota": "100/month"}, "quota_pacing": True, "quota_pacing_days": 3}
    async with client(Providers(), **config) as searcher:
        for query in numbered(26):
            await searcher.search(query, priority="bulk")
        with pytest.raises(querymill.SearchDeferred, match="projected to run out"):
            await searcher.search("one too many", priority="bulk")
        await searcher.search("first", priority="normal")
        await searcher.search("urgent")
        assert trio.current_time() < 10
        await searcher.search("second", priority="normal")
        assert trio.current_time() > 3600


async def test_a_hard_cap_holds_back_only_its_tenant(autojump_clock, caplog):
    tenants = {"hard": {"quota": "5/month"}, "soft": {"quota": "5/month", "cap": "soft"}}
    todo = rows(2500, "hard") + rows(10, "soft") + rows(10, "free")
    results = await mill(todo, Providers(), columns=ROLES, tenants=tenants, each={"rate": "10/s"})
    assert Counter(r.query.split()[0] for r in results if r.status == "ok") == {
        "hard": 5,
        "soft": 10,
        "free": 10,
    }
    assert trio.current_time() < 4
    assert 'Tenant "soft" has reached its soft cap' in caplog.text


async def test_a_capped_tenant_does_not_hold_back_a_duplicate_of_another(autojump_clock):
    todo = [{"query": "same", "tenant": tenant, "id": tenant} for tenant in ("capped", "free")]
    results = await mill(
        todo, Providers(), columns={"tenant": "tenant"}, tenants={"capped": {"quota": "0/day"}}
    )
    assert {result.id: result.status for result in results} == {"capped": "pending", "free": "ok"}


@pytest.mark.parametrize(
    ("today", "reset_day", "first", "length"),
    [
        ("2027-02-15", 1, "2027-02-01", 28),
        ("2027-03-05", 31, "2027-02-28", 31),
        ("2027-01-10", 15, "2026-12-15", 31),
    ],
)
def test_a_month_runs_from_its_reset_day(today, reset_day, first, length):
    def seconds(day):
        return datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp()

    days = Quota(1, "month", reset_day).days(seconds(today))
    assert (days.start * DAY_S, len(days)) == (seconds(first), length)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 10**6),
    count=st.integers(1, 60),
    budget=st.integers(0, 80),
    quota=st.integers(0, 80),
    cap=st.integers(0, 30),
    rate=st.integers(1, 50),
    faults=st.sampled_from([0, 0.2, 0.7]),
    spread=st.booleans(),
)
def test_no_limit_is_passed_and_no_row_is_lost(seed, count, budget, quota, cap, rate, faults, spread):
    chance = random.Random(seed)
    todo = [
        {"id": str(n), "query": f"{tenant} {chance.randrange(40)}", "tenant": tenant, "priority": tier}
        for n in range(count)
        for tenant, tier in [(chance.choice("xy"), chance.choice(["interactive", "normal", "bulk"]))]
    ]
    billed, answered, of_tenant = [], set(), []

    def provider(host):
        async def answer(query):
            fault = chance.choice([429, 500, 503, 400, "hang"]) if chance.random() < faults else None
            if fault in (None, "hang"):
                billed.append((host, query))
                of_tenant.append(query[0] == "x" and (host, query) not in answered)  # a canary is no tenant's
            await trio.sleep(1e6 if fault == "hang" else chance.random())
            answered.update([] if fault else [(host, query)])
            return error(fault) if fault else hits(query)

        return answer

    providers = Providers(a=provider("a"), b=provider("b"), latency=0)
    config = {
        "each": {"cost": 0.01, "rate": f"{rate}/s", "quota": f"{quota}/month"},
        "tenants": {"x": {"quota": f"{cap}/month"}},
    }
    results = trio.run(
        lambda: mill(todo, providers, columns=ROLES, budget=budget / 100, spread=spread, **config),
        clock=trio.testing.MockClock(autojump_threshold=0),
    )
    assert sorted(int(result.id) for result in results) == list(range(count))
    assert all(result.query == todo[int(result.id)]["query"] for result in results)
    assert len(billed) <= budget
    assert sum(of_tenant) <= cap
    for host in "ab":
        assert sum(each == host for each, _ in billed) <= quota
        times = providers.times(host)
        assert all(later - earlier >= 1 for earlier, later in zip(times, times[rate:], strict=False))
