"""Searches of several pages. Each page is a purchase, and no row is passed off as whole when it is not."""

import pytest
import trio
from support.paged import Paged, between, deep
from support.virtual import Providers, client, mill, numbered, statuses

import querymill


def lengths(results):
    return {len(result.hits) for result in results if result.status == "ok"}


@pytest.mark.parametrize("rate", ["50/s", "unlimited"])
async def test_a_budget_is_spent_on_whole_searches(autojump_clock, rate):
    serper = Paged()
    results = await mill(numbered(200), Providers(a=serper), budget=1.005, **deep(100, rate=rate))
    assert statuses(results) == {"ok": 100, "pending": 100}
    assert (serper.bill, lengths(results)) == (1, {100})


async def test_what_a_short_search_leaves_of_its_reservation_goes_to_the_next(autojump_clock):
    serper = Paged(lambda query: 15)
    results = await mill(numbered(100), Providers(a=serper), budget=0.2, **deep(100))
    assert statuses(results)["ok"] >= 60 and lengths(results) == {15}
    assert serper.bill <= 0.2
    assert len({query for query, *_ in serper.billed}) == statuses(results)["ok"]


async def test_begun_searches_come_before_new_ones(autojump_clock):
    serper = Paged(latency=0.05)
    await mill(numbered(50), Providers(a=serper), **deep(50, rate="10/s", batch_size=1))
    begun = most = 0
    for _, page, *_ in serper.billed:
        most = max(most, begun := begun + (page == 1) - (page == 5))
    assert most <= 2


@pytest.mark.parametrize(
    ("rate", "batch", "start"),
    [("unlimited", 10, 1), ("100/s", 10, 5), ("20/s", 1, 9), ("3/s", 1, 60)],
)
async def test_two_seconds_of_empty_replies_cut_no_row_short(autojump_clock, rate, batch, start):
    serper = Paged(fault=between(start, start + 2, "empty"))
    results = await mill(numbered(100), Providers(a=serper), **deep(50, rate=rate, batch_size=batch))
    assert not all(each.true for each in serper.billed)
    assert (statuses(results), lengths(results)) == ({"ok": 100}, {50})


async def test_an_outage_that_is_over_before_its_canary_cuts_no_row_short(autojump_clock):
    serper = Paged(fault=lambda query, page: "empty" if 110 <= len(serper.billed) < 120 else None)
    results = await mill(numbered(30), Providers(a=serper), **deep(50, concurrency=1))
    assert (statuses(results), lengths(results)) == ({"ok": 30}, {50})


@pytest.mark.parametrize("good", [147, 149])
async def test_empty_replies_at_the_end_of_a_list_cut_no_row_short(autojump_clock, good):
    serper = Paged(fault=lambda query, page: "empty" if len(serper.billed) >= good else None)
    results = await mill(numbered(30), Providers(a=serper), **deep(50, batch_size=1))
    assert statuses(results)["pending"] and lengths(results) == {50}


@pytest.mark.parametrize(("count", "total", "pages"), [(1, 20, 3), (300, 4, 2), (300, 20, 3), (300, 25, 4)])
async def test_a_search_that_truly_ends_early_stays_cheap(autojump_clock, count, total, pages):
    serper = Paged(lambda query: total)
    results = await mill(numbered(count), Providers(a=serper), **deep(100))
    assert (statuses(results), lengths(results)) == ({"ok": count}, {total})
    assert len(serper.billed) <= 1.02 * count * pages
    assert trio.current_time() < 30


@pytest.mark.parametrize("broken", ["query 7", "query"])
@pytest.mark.parametrize("batch", [1, 10])
async def test_a_page_that_always_fails_leaves_no_row_ok(autojump_clock, broken, batch):
    serper = Paged(fault=lambda query, page: 500 if page == 2 and query.startswith(broken) else None)
    results = await mill(numbered(30), Providers(a=serper), **deep(30, batch_size=batch))
    for result in results:
        assert result.status in (("failed", "pending") if result.query.startswith(broken) else ("ok",))


async def test_a_fallback_that_finds_nothing_does_not_hide_a_failed_page(autojump_clock):
    serper = Paged(fault=lambda query, page: 400 if page == 2 else None)
    providers = Providers(a=serper, b=Paged(lambda query: 0))
    (result,) = await mill(["oak"], providers, **deep(30))
    assert result.status == "failed" and "page 2" in result.error


async def test_a_client_that_asks_again_goes_on_from_the_next_page(autojump_clock):
    serper = Paged(fault=lambda query, page: 401 if page == 3 and trio.current_time() < 100 else None)
    async with client(Providers(a=serper), **deep(50)) as searcher:
        with pytest.raises(querymill.SearchDeferred):
            await searcher.search("oak")
        await trio.sleep(600)
        result = await searcher.search("oak")
    assert [hit.position for hit in result.hits] == list(range(1, 51))
    assert (serper.bill, result.cost_usd) == (0.005, pytest.approx(0.005))


@pytest.mark.parametrize(
    ("count", "batch", "first", "length"),
    [(2, 10, 8, 2), (12, 1, 23, 3), (30, 10, 38, 5), (30, 10, 149, 1)],
)
async def test_a_few_empty_pages_cut_no_row_short(autojump_clock, count, batch, first, length):
    serper = Paged(fault=lambda query, page: "empty" if 0 <= len(serper.billed) - first < length else None)
    results = await mill(numbered(count), Providers(a=serper), **deep(50, batch_size=batch))
    assert (statuses(results), lengths(results)) == ({"ok": count}, {50})


async def test_a_budget_that_cannot_pay_for_a_canary_cuts_no_row_short(autojump_clock):
    serper = Paged(fault=lambda query, page: "empty" if page == 3 else None)
    assert statuses(await mill(numbered(4), Providers(a=serper), budget=0.012, **deep(30))) == {"pending": 4}
