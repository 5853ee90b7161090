import httpx
import pytest
import trio
from support.virtual import Providers, client, error, hits, numbered, settings

import querymill


async def test_100_concurrent_identical_searches_send_one_request(autojump_clock):
    providers, results = Providers(latency=1), []

    async def search():
        results.append(await searcher.search("oak"))

    async with client(providers) as searcher, trio.open_nursery() as nursery:
        for _ in range(100):
            nursery.start_soon(search)
    assert len(providers.calls) == 1
    assert [result.hits[0].title for result in results] == ["oak"] * 100
    assert searcher.spent_usd == 0.007


@pytest.mark.parametrize("first_leaves_after", [0.5, 1.5])  # while it is queued, and while it is in flight
async def test_cancelling_one_caller_does_not_cancel_another(autojump_clock, first_leaves_after):
    providers = Providers(latency=1)

    async def impatient():
        with trio.move_on_after(first_leaves_after):
            await searcher.search("oak")

    async with client(providers, each={"rate": "1/s"}) as searcher, trio.open_nursery() as nursery:
        nursery.start_soon(searcher.search, "earlier")
        await trio.sleep(0.01)
        nursery.start_soon(impatient)
        await trio.sleep(0.01)
        assert (await searcher.search("oak")).status == "ok"
    assert providers.queries() == ["earlier", "oak"]


async def test_a_search_that_nobody_waits_for_is_not_sent(autojump_clock):
    providers = Providers()
    async with client(providers, each={"rate": "1/min"}) as searcher:
        await searcher.search("first")
        with pytest.raises(querymill.DeadlineExceeded) as raised:
            await searcher.search("late", deadline=5, correlation_id="r-17")
        assert (raised.value.correlation_id, round(trio.current_time())) == ("r-17", 5)
        await trio.sleep(600)
        assert (await searcher.search("next", correlation_id="r-18")).correlation_id == "r-18"
    assert providers.queries() == ["first", "next"]


async def test_errors_leave_the_block_as_themselves(autojump_clock):
    with pytest.raises(querymill.SearchFailed) as raised:
        async with client(Providers(a=lambda query: error(400))) as searcher:
            await searcher.search("oak")
    assert raised.value.kind == "rejected"


async def test_a_refused_key_is_tried_again_later(autojump_clock):
    providers = Providers(a=lambda query: error(401) if trio.current_time() < 30 else hits(query))
    async with client(providers) as searcher:
        for query in numbered(3):
            with pytest.raises(querymill.SearchDeferred):
                await searcher.search(query)
        assert len(providers.calls) == 1
        await trio.sleep(61)
        assert (await searcher.search("oak")).status == "ok"


async def test_approval_refuses_a_search_or_separately_a_fetch(autojump_clock):
    asked, providers = [], Providers()

    async def approve(action):
        asked.append(action)
        return "not that" if action.kind == "fetch" or "secret" in action.target else None

    async with client(providers, approve=approve) as searcher:
        with pytest.raises(querymill.Refused, match="not that"):
            await searcher.search("secret plans", tenant="acme", correlation_id="c1")
        [hit] = (await searcher.search("oak")).hits
        with pytest.raises(querymill.Refused, match="the fetch was refused: not that"):
            await searcher.extract(hit)
    assert providers.queries() == ["oak"]
    assert asked[0] == querymill.Action("search", "secret plans", "acme", "c1")


@pytest.mark.parametrize(
    "arguments",
    [{"query": " "}, {"query": "x" * 10_001}, {"priority": "soon"}, {"country": "Narnia"}, {"colour": "red"}],
)
async def test_bad_arguments_send_nothing(autojump_clock, arguments):
    providers = Providers()
    async with client(providers) as searcher:
        with pytest.raises(querymill.UsageError):
            await searcher.search(**{"query": "oak"} | arguments)
    assert not providers.calls


async def test_a_closed_client_says_so(autojump_clock):
    with pytest.raises(querymill.UsageError, match="async with"):
        await client(Providers()).search("oak")


async def test_a_slow_reader_holds_a_stream_back(autojump_clock):
    providers = Providers()

    async def endless():
        for query in numbered(100_000):
            yield query

    async with querymill.stream(
        endless(), config=settings(providers), transport=providers, ahead=10
    ) as results:
        for _ in range(5):
            await anext(results)
        await trio.sleep(1000)
        assert len(providers.calls) == 15


async def test_a_stream_forgets_old_answers_and_failures(autojump_clock):
    providers = Providers(a=lambda query: error(400) if query == "bad" else hits(query))

    async def source():
        for pause in (5, 7 * 86400, 0):
            yield "history of oak"
            yield "bad"
            await trio.sleep(pause)

    async with querymill.stream(source(), config=settings(providers), transport=providers) as results:
        sources = [each.source async for each in results]
    assert sources == ["provider"] * 2 + ["duplicate"] * 2 + ["provider"] * 2


@pytest.mark.parametrize(
    ("excluded", "read"),
    [
        ("https://www.wiki.test/", ["https://a.test/"]),
        ("wiki.test/talk", ["https://a.test/", "https://wiki.test/"]),
    ],
)
async def test_research_reads_nothing_that_is_excluded_and_all_the_rest(excluded, read):
    urls, asked = ["https://a.test/", "https://wiki.test/", "https://m.wiki.test/talk/oak"], []

    def refuse_pages(action):
        return action.kind == "search" or bool(asked.append(action.target))

    reply = {"results": [{"url": url} for url in urls]}
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json=reply))
    table = {"base_url": "http://exa.invalid", "api_key_env": "TEST_KEY"}
    config = {"state": "memory", "providers": {"exa": table}}
    async with querymill.Client(config=config, approve=refuse_pages, transport=transport) as searcher:
        await searcher.research("oak", exclude_domains=[excluded])
        with pytest.raises(querymill.UsageError, match="exclude_domains"):
            await searcher.research("https://a.test/", exclude_domains=["me@a.test"])
    assert sorted(asked) == read
