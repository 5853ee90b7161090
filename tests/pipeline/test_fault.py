"""Whose fault is it? A row fails only on evidence against that row."""

import random
from collections import Counter

import httpx
import pytest
import trio
from support.virtual import SEEDS, Providers, client, empty, error, hits, mill, numbered, statuses

import querymill
from querymill.stages.limit.store import MemoryStore


def reset():
    raise httpx.ReadError("reset")


TROUBLES = {
    "502": lambda: error(502),
    "503": lambda: error(503),
    "reset": reset,
    "hang": trio.sleep_forever,
    "maintenance": lambda: error(302, location="https://status.example/"),
}


def brownout(share, seconds, trouble=TROUBLES["502"], otherwise=hits, seed=1):
    chance = random.Random(seed)

    def answer(query):
        down = 1 < trio.current_time() < 1 + seconds and chance.random() < share
        return trouble() if down else otherwise(query)

    return answer


def poisoned(query):
    return error(500) if query.startswith("bad") else hits(query)


def after(count, then):
    """A provider that gives `count` good answers, and from there on does something else."""
    served = []

    def answer(query):
        served.append(query)
        return hits(query) if len(served) <= count else then()

    return answer


def repeats(providers, prefix="query"):
    asked = [query for query in providers.queries() if query.startswith(prefix)]
    return len(asked) - len(set(asked))


@pytest.mark.parametrize(
    ("share", "seconds", "trouble", "rate", "retries"),
    [
        *((0.7, 25, trouble, "20/s", 3) for trouble in TROUBLES),
        (0.3, 1000, "502", "100/s", 3),
        (0.5, 600, "502", "1/s", 3),
        (0.9, 120, "502", "20/s", 3),
        (0.7, 25, "502", "20/s", 0),
        (1, 20, "502", "1/s", 3),
    ],
)
async def test_a_brownout_fails_no_row(autojump_clock, share, seconds, trouble, rate, retries):
    providers = Providers(a=brownout(share, seconds, TROUBLES[trouble]))
    results = await mill(numbered(200), providers, each={"rate": rate}, retry={"max_retries": retries})
    assert statuses(results) == {"ok": 200}


@pytest.mark.parametrize("seed", [11, 35, *range(100, 100 + SEEDS)])  # the first two are unlucky ones
async def test_no_row_fails_by_bad_luck(autojump_clock, seed):
    providers = Providers(a=brownout(0.7, 25, seed=seed))
    assert statuses(await mill(numbered(200), providers, each={"rate": "20/s"})) == {"ok": 200}


async def test_a_brownout_of_a_whole_chain_fails_no_row(autojump_clock):
    providers = Providers(a=brownout(0.7, 25), b=brownout(0.6, 25))
    assert statuses(await mill(numbered(200), providers, each={"rate": "20/s"})) == {"ok": 200}


async def test_the_pace_eases_in_a_brownout_and_comes_back(autojump_clock):
    providers = Providers(a=brownout(0.5, 20))
    await mill(numbered(600), providers, each={"rate": "20/s"})
    assert sum(11 < time < 21 for time in providers.times()) < 0.7 * 180
    assert providers.times()[-1] - providers.times()[-91] == pytest.approx(5, rel=0.05)


@pytest.mark.parametrize(("share", "seconds"), [(0, 0), (0.03, 1000), (0.7, 10)])
async def test_rows_that_are_at_fault_still_fail(autojump_clock, share, seconds):
    rows = [f"bad {n}" if n % 100 == 99 else f"query {n}" for n in range(300)]
    providers = Providers(a=brownout(share, seconds, otherwise=poisoned))
    results = await mill(rows, providers)
    assert statuses(results) == {"ok": 297, "failed": 3}
    if not share:
        assert {result.attempts for result in results if result.status == "failed"} == {4}
        assert repeats(providers) <= 3


@pytest.mark.parametrize("status", [400, 500])
async def test_a_list_that_ends_in_a_block_of_bad_rows_finishes(autojump_clock, status):
    providers = Providers(a=lambda query: error(status) if "bad" in query else hits(query))
    results = await mill(numbered(10) + numbered(120, "bad"), providers)
    assert statuses(results) == {"ok": 10, "failed": 120}
    assert repeats(providers) <= 10


@pytest.mark.parametrize("trouble", TROUBLES)
@pytest.mark.parametrize(("good", "rest"), [(45, 5), (20, 1), (0, 7), (0, 1)])
async def test_an_outage_at_the_end_of_a_list_leaves_rows_pending(autojump_clock, trouble, good, rest):
    results = await mill(numbered(good + rest), Providers(a=after(good, TROUBLES[trouble])))
    assert Counter(result.status for result in results) == Counter(ok=good, pending=rest)
    assert trio.current_time() < 1000


async def test_a_provider_that_rejects_the_last_rows_and_the_canary_fails_none(autojump_clock):
    results = await mill(numbered(25), Providers(a=after(20, lambda: error(400))))
    assert statuses(results) == {"ok": 20, "pending": 5}


async def test_one_row_that_breaks_its_batch_fails_alone(autojump_clock):
    def serper(queries):
        listed = [queries] if isinstance(queries, str) else queries
        items = [{"organic": [{"link": "https://a.example/", "title": query}]} for query in listed]
        return (
            error(500)
            if "bad" in listed
            else httpx.Response(200, json=items if listed is queries else items[0])
        )

    rows = [*numbered(20), "bad", *numbered(43, "other")]
    results = await mill(rows, Providers(a=serper), each={"kind": "serper", "batch_size": 64})
    assert statuses(results) == {"ok": 63, "failed": 1}


@pytest.mark.parametrize("rate", ["1/s", "100/s", "unlimited"])
async def test_a_run_of_empty_answers_is_an_outage_if_the_canary_is_empty_too(autojump_clock, rate):
    providers = Providers(a=after(100, empty))
    results = await mill(numbered(1000), providers, each={"rate": rate})
    assert statuses(results) == {"ok": 100, "pending": 900}
    assert len(providers.calls) < (200 if rate == "unlimited" else 125)
    assert "empty" in results[-1].error


async def test_empty_answers_of_an_outage_are_asked_again_when_it_ends(autojump_clock):
    results = await mill(numbered(300), Providers(a=brownout(1, 60, empty)))
    assert statuses(results) == {"ok": 300}


@pytest.mark.parametrize(("good", "share", "canaries"), [(0, 1, 0), (50, 1, 7), (0, 0.9, 2), (0, 0.3, 1)])
async def test_a_list_that_is_truly_empty_finishes(autojump_clock, good, share, canaries):
    chance = random.Random(1)
    rows = [f"{'rare' if n >= good and chance.random() < share else 'query'} {n}" for n in range(400)]
    providers = Providers(a=lambda query: empty() if "rare" in query else hits(query))
    results = await mill(rows, providers)
    assert all(result.status == ("empty" if "rare" in result.query else "ok") for result in results)
    assert repeats(providers, "rare") == 0 and repeats(providers) <= canaries


async def test_an_hourly_window_is_waited_out(autojump_clock):
    used = Counter()

    def answer(query):
        used[hour := trio.current_time() // 3600] += 1
        return hits(query) if used[hour] <= 20 else error(429)

    assert statuses(await mill(numbered(50), Providers(a=answer))) == {"ok": 50}


async def test_requests_cut_by_a_suspension_are_sent_again(autojump_clock):
    async def answer(query):
        if len(providers.calls) == 3 and trio.current_time() < 310:
            autojump_clock.jump(310)
        return hits(query) if len(providers.calls) > 3 else await trio.sleep_forever()

    providers = Providers(a=answer, latency=0.001)
    results = await mill(numbered(3), providers, retry={"max_retries": 0})
    assert [(result.status, result.attempts) for result in results] == [("ok", 2)] * 3
    assert trio.current_time() < 311


async def test_a_suspension_does_not_count_as_an_outage(autojump_clock):
    async def suspend():
        await trio.sleep(20)
        autojump_clock.jump(1000)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(suspend)
        assert statuses(await mill(numbered(200), Providers(a=brownout(1, 1100)))) == {"ok": 200}


@pytest.mark.parametrize(("status", "seconds"), [(400, 0.1), (500, 10)])
async def test_a_caller_does_not_wait_behind_off_peak_work(autojump_clock, monkeypatch, status, seconds):
    monkeypatch.setattr("querymill.config.state.MemoryStore", lambda: MemoryStore(12 * 3600))
    providers = Providers(a=lambda query: error(status) if query == "bad" else hits(query))
    async with (
        client(providers, priorities={"off_peak": "22:00-06:00"}) as searcher,
        trio.open_nursery() as n,
    ):
        n.start_soon(lambda: searcher.search("later", priority="bulk"))
        await trio.sleep(1)
        if status == 500:
            await searcher.search("good")
        with trio.fail_after(seconds), pytest.raises(querymill.SearchFailed):
            await searcher.search("bad")
        n.cancel_scope.cancel()


@pytest.mark.parametrize("idle", [3600, 86400])
async def test_idle_time_between_two_429s_is_no_outage(autojump_clock, idle):
    providers = Providers(
        a=lambda query: error(429, retry_after=5) if len(providers.calls) < 3 else hits(query)
    )
    async with client(providers) as searcher:
        with pytest.raises(querymill.DeadlineExceeded):
            await searcher.search("one", deadline=1)
        await trio.sleep(idle)
        assert (await searcher.search("two")).status == "ok"


async def test_a_caller_is_not_kept_by_a_provider_that_is_down_while_another_answers(autojump_clock):
    async def keep_busy():
        for query in numbered(1000):
            await searcher.search(query)
            await trio.sleep(5)

    providers = Providers(
        a=lambda query: error(500), b=lambda query: error(400) if query == "odd" else hits(query)
    )
    async with client(providers) as searcher, trio.open_nursery() as nursery:
        nursery.start_soon(keep_busy)
        with trio.fail_after(700), pytest.raises(querymill.SearchDeferred):
            await searcher.search("odd")
        nursery.cancel_scope.cancel()
