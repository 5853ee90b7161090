"""The pages stage as a whole, in virtual time: what feeds it, and how duplicates share a read."""

from contextlib import asynccontextmanager

import httpx
import pytest
import trio
from support.readers import GOOD, Web, reader_of, service
from support.site import prose, request
from support.virtual import Providers, client

from querymill import DeadlineExceeded
from querymill.stages.identity import identified
from querymill.stages.pages.backlog import Backlog
from querymill.stages.pages.stage import GRACE_S, Pages
from querymill.stages.records import Answer, Failure, Hit, Options, Outcome, Query, UrlQuery
from querymill.stages.sqlite import Scratch

A = "https://a.test"


class Log:
    def __init__(self):
        self.outcomes, self.pages = [], []
        self.rows = self.outcomes.extend

    def write(self, table, rows):
        self.pages += rows


@pytest.fixture
def backlog(tmp_path):
    with Scratch(tmp_path / "backlog") as scratch:
        yield Backlog(scratch)


@asynccontextmanager
async def stage(reader, backlog=None):
    async with trio.open_nursery() as nursery:
        yield Pages(reader, nursery, Log(), backlog, None, None)
        nursery.cancel_scope.cancel()


def row(text, query_id="q", **fields):
    return identified(Query(query_id, text, Options(), **fields))


def found(*urls):
    hits = [Hit(rank, url, url, "a.test") for rank, url in enumerate(urls, 1)]
    return Outcome(row("tides"), Answer("exa", "tides", hits))


def test_a_row_is_a_url_only_if_that_is_all_of_it_and_it_is_fit():
    assert row("HTTPS://a.test#top").url == f"{A}/"
    assert row("HTTPS://a.test#top").key == row(f"{A}/").key
    assert not isinstance(row(f"{A} review"), UrlQuery)
    assert not isinstance(row(A, problem=Failure("bad_input", "a bad cell")), UrlQuery)


async def test_hits_and_rows_that_name_one_page_share_one_read(backlog, autojump_clock):
    web = Web(latency=lambda url: 1)
    async with stage(reader_of(web, top=2), backlog) as pages:
        pages.nursery.start_soon(pages.run)
        pages.follow([found(f"{A}/1", f"{A}/2", f"{A}/3"), found(f"{A}/2")])
        assert not pages.set_aside(row("tides"))
        for query_id, delay in (("queued", 1.5), ("in flight", 10), ("read", 0)):
            assert pages.set_aside(row(f"{A}/1#top", query_id))
            await trio.sleep(delay)
    assert [hop.url for _, hop in web.hops if not hop.robots] in ([f"{A}/1", f"{A}/2"], [f"{A}/2", f"{A}/1"])
    assert len(pages.sink.pages) == backlog.added == 2
    assert [(o.query.query_id, o.source, o.duplicate_of, o.attempts) for o in pages.sink.outcomes] == [
        ("queued", "provider", None, 1),
        ("in flight", "duplicate", "queued", 0),
        ("read", "duplicate", None, 0),
    ]


async def test_callers_share_a_read_and_its_cost_is_counted_once(autojump_clock):
    calls, costs = [], []

    async def read():
        costs.append((await pages.read(request(f"{A}/1"))).cost_usd)

    reader = reader_of(None, {"jina": service(latency=5, calls=calls)})
    async with stage(reader) as pages, trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(read)
    assert (len(calls), sorted(costs)) == (1, [0, 0, 0.001])


@pytest.mark.parametrize(("patience", "texts"), [(10, [GOOD.text]), (3, [])])
async def test_a_read_goes_on_while_anyone_waits_for_it(patience, texts, autojump_clock):
    async def read(seconds):
        with trio.move_on_after(seconds):
            await pages.read(request(f"{A}/1"))

    web = Web(latency=lambda url: 0 if "robots" in url else 5)
    async with stage(reader_of(web)) as pages:
        pages.nursery.start_soon(read, 2)
        await trio.sleep(1)
        await read(patience)
        await trio.sleep(60)
        assert ([page.text for page in pages.sink.pages], web.starts()) == (texts, [0])
        assert (await pages.read(request(f"{A}/1"))).status == "ok"


async def test_a_paid_read_that_its_caller_left_is_taken_over_by_the_next(autojump_clock, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "key")
    body = {"results": [{"id": f"{A}/1", "url": f"{A}/1", "text": prose("tides")}]}
    providers = Providers(latency=5, a=lambda _: httpx.Response(200, json=body))
    async with client(providers, pages={"readers": ["a"], "allow_private": True}) as searcher:
        with pytest.raises(DeadlineExceeded):
            await searcher.extract(f"{A}/1", deadline=1)
        page = await searcher.extract(f"{A}/1")
    assert (page.service, len(providers.calls)) == ("a", 1)


async def test_a_stop_gives_pages_in_flight_a_moment_and_leaves_their_rows_pending(backlog, autojump_clock):
    web = Web(latency=lambda url: {f"{A}/quick": 2, "https://b.test/slow": 20}.get(url, 0))

    async def stop():
        await trio.sleep(1)
        pages.stop()

    async with stage(reader_of(web), backlog) as pages:
        pages.set_aside(row(f"{A}/quick"))
        pages.set_aside(row("https://b.test/slow"))
        pages.nursery.start_soon(stop)
        await pages.run()
    quick, slow = (outcome.result for outcome in pages.sink.outcomes)
    assert (len(quick.hits), slow.kind, trio.current_time()) == (1, "stopped", 1 + GRACE_S)
