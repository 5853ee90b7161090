"""What one process leaves for the next. The cache works on a thread, so these run in real time."""

import httpx
import pytest
import trio
from support.folders import select, virtual_run
from support.paged import Paged, deep
from support.queues import DataForSeoQueue, Line
from support.virtual import Providers, client, empty, hits, mill, numbered, statuses

import querymill
from querymill.stages import identity

CACHED = {"cache": {"enabled": True}}
UPPER, MIXED, LOWER = (f"site:video.example/watch?v={video}" for video in ("AB", "aB", "ab"))


async def test_a_stream_goes_on_from_the_pages_that_an_earlier_one_left():
    serper = Paged(fault=lambda query, page: 401 if page == 3 else None, latency=0)
    assert statuses(await mill(numbered(5), Providers(a=serper), **deep(40), **CACHED)) == {"pending": 5}
    serper.fault = lambda query, page: None
    results = await mill(numbered(5), Providers(a=serper), **deep(40), **CACHED)
    assert ([len(result.hits) for result in results], serper.bill) == ([40] * 5, 0.02)


async def test_a_stream_collects_the_task_of_a_client_that_was_cancelled():
    queue, table = DataForSeoQueue(0.3), {"kind": "dataforseo", "mode": "queue"}
    with trio.CancelScope() as scope:
        async with client(Line(queue), a=table, **CACHED) as searcher:
            with pytest.raises(querymill.DeadlineExceeded):
                await searcher.search("oak", deadline=0.6)
            scope.cancel()
            await trio.sleep_forever()
    assert queue.paid == {"oak": 1}
    assert statuses(await mill(["oak"], Line(queue), a=table, **CACHED)) == {"ok": 1}
    assert queue.paid == {"oak": 1}


@pytest.mark.parametrize(("rows", "asked"), [(["rare"], 2), (["oak", "rare"], 1)])
async def test_an_empty_answer_is_cached_only_once_its_provider_has_had_a_hit(rows, asked):
    providers = Providers(a=lambda query: empty() if query == "rare" else hits(query))
    for _ in range(2):
        await mill(rows, providers, **CACHED)
    assert providers.queries().count("rare") == asked


def echo(query):
    return httpx.Response(200, json={"results": [{"url": "https://site.example/", "title": query}]})


@pytest.fixture
def former_keys(monkeypatch):
    """Until it is undone, searches get the keys that format 2 folders and their caches have."""
    normal = identity.normal
    with monkeypatch.context() as patch:
        patch.setattr(identity, "normal", lambda text, fold_urls=True: normal(text, fold_urls=True))
        yield patch


async def test_an_older_cache_entry_answers_only_the_url_that_it_was_bought_for(former_keys):
    await mill([UPPER], providers := Providers(a=echo), **CACHED)
    former_keys.undo()
    results = await mill([LOWER, MIXED, UPPER], providers, **CACHED)
    assert all(result.hits[0].title == result.query for result in results)
    assert sorted(providers.queries()) == [UPPER, MIXED, LOWER]


def test_an_older_folder_answers_only_the_url_that_it_was_bought_for(tmp_path, former_keys):
    virtual_run(tmp_path, [UPPER], providers := Providers(a=echo))
    former_keys.undo()
    virtual_run(tmp_path, [UPPER, LOWER, MIXED, UPPER], providers)
    assert select(
        tmp_path, "SELECT count(*) FROM queries JOIN results USING (query_id) WHERE title = query"
    ) == [(4,)]
    assert sorted(providers.queries()) == [UPPER, MIXED, LOWER]


def test_the_summary_says_when_every_answer_was_empty(tmp_path):
    providers = Providers(a=lambda query: hits(query) if query == "information" else empty())
    assert "All 9 answered searches came back empty" in virtual_run(tmp_path, numbered(9), providers).notes[0]


async def test_a_lone_search_that_an_empty_page_cut_short_is_not_cached():
    serper = Paged(fault=lambda query, page: "empty" if page == 2 else None, latency=0)
    await mill(["oak"], Providers(a=serper), **deep(30), **CACHED)
    serper.fault = lambda query, page: None
    (result,) = await mill(["oak"], Providers(a=serper), **deep(30), **CACHED)
    assert len(result.hits) == 30
