"""robots.txt, pacing and redirects, in virtual time."""

import pytest
import trio
from support.readers import GOOD, Web, reader_of
from support.site import request

from querymill.stages.pages.content import Redirect
from querymill.stages.records import Failure

A, B = "https://a.test", "https://b.test"


async def read_all(reader, urls):
    pages = {}

    async def read(url):
        pages[url] = await reader.read(request(url))

    async with trio.open_nursery() as nursery:
        for url in urls:
            nursery.start_soon(read, url)
    return [pages[url] for url in urls]


async def test_each_host_has_its_own_pace_and_one_robots_request(autojump_clock):
    web = Web()
    await read_all(reader_of(web, host_delay=2), [f"{host}/{n}" for host in (A, B) for n in range(3)])
    assert web.starts(A) == web.starts(B) == [0, 2, 4]
    assert sorted(hop.url for _, hop in web.hops if hop.robots) == [f"{A}/robots.txt", f"{B}/robots.txt"]


async def test_a_slow_host_gets_few_requests_at_once_and_no_burst_after(autojump_clock):
    web = Web(latency=lambda url: 0 if "robots" in url else 10)
    await read_all(reader_of(web, host_delay=1), [f"{A}/{n}" for n in range(5)])
    assert web.starts() == [0, 1, 10, 11, 20]


async def test_the_rules_for_our_name_are_obeyed(autojump_clock):
    rules = "User-agent: *\nDisallow: /\n\nUser-agent: acmebot\nDisallow: /private\nCrawl-delay: 7\n"
    web = Web({f"{A}/robots.txt": rules, f"{A}/moved": Redirect("/private/2")})
    reader = reader_of(web, user_agent="Mozilla/5.0 (compatible; AcmeBot/2; ops@acme.test)")
    pages = await read_all(reader, [f"{A}/open", f"{A}/private/1", f"{A}/moved"])
    assert [page.error for page in pages] == [None, *["direct: disallowed by robots.txt"] * 2]
    assert web.starts() == [0, 7]


@pytest.mark.parametrize(
    ("line", "ours"),
    [
        ("User-agent: query", False),
        ("useragent: q*", False),
        ("User-agent: mill", False),
        ("User-agent: querymill-news", False),
        ("User-agent: us", False),
        ("User-agent:QueryMill# the page reader", True),
        ("User-agent: querymill/0.1", True),
        ("User-agent: other\rUser-agent: querymill", True),
    ],
)
async def test_only_our_whole_product_token_names_our_group(line, ours, autojump_clock):
    web = Web({f"{A}/robots.txt": f"{line}\nAllow: /\n\nUser-agent: *\nDisallow: /\n"})
    assert (await reader_of(web).read(request(f"{A}/1"))).status == ("ok" if ours else "failed")


async def test_a_crawl_delay_past_the_limit_is_not_cut_short(autojump_clock):
    web = Web({f"{A}/robots.txt": "User-agent: *\nCrawl-delay: 600"})
    assert "max_host_delay" in (await reader_of(web).read(request(f"{A}/1"))).error
    assert not web.starts()


async def test_nothing_is_fetched_while_robots_txt_is_down(autojump_clock):
    down = Failure("server", "HTTP 500")
    web = Web({f"{A}/robots.txt": [down, down, down, ""]})
    reader = reader_of(web)
    for n in range(20):
        assert "robots.txt" in (await reader.read(request(f"{A}/{n}"))).error
    assert len(web.hops) == 3
    await trio.sleep(60)
    assert (await reader.read(request(f"{A}/later"))).status == "ok"


async def test_retry_after_pauses_the_whole_host(autojump_clock):
    web = Web({f"{A}/1": [Failure("rate_limited", "HTTP 429", 20), GOOD]})
    reader = reader_of(web)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(reader.read, request(f"{A}/1"))
        await trio.sleep(0.1)
        nursery.start_soon(reader.read, request(f"{A}/2"))
    assert web.starts() == [0, 20, 20.5]


async def test_retry_after_stops_a_request_that_was_only_waiting_for_a_slot(autojump_clock):
    web = Web({f"{A}/1": [Failure("rate_limited", "HTTP 429", 20), GOOD]}, lambda url: 2 * (url == f"{A}/1"))
    reader = reader_of(web, concurrency=1)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(reader.read, request(f"{A}/1"))
        await trio.sleep(0.1)
        nursery.start_soon(reader.read, request(f"{A}/2"))
    assert web.starts()[:2] == [0, 22]


async def test_a_long_retry_after_is_obeyed_without_waiting(autojump_clock):
    web = Web({f"{A}/1": Failure("rate_limited", "HTTP 429", 3600)})
    reader = reader_of(web)
    await reader.read(request(f"{A}/1"))
    assert "Retry-After" in (await reader.read(request(f"{A}/2"))).error
    assert (web.starts(), trio.current_time()) == ([0], 1)


async def test_a_robots_txt_that_may_not_be_asked_for_yet_is_not_taken_as_missing(autojump_clock):
    web = Web({f"{A}/robots.txt": [Failure("rate_limited", "HTTP 429", 100), "User-agent: *\nDisallow: /"]})
    reader = reader_of(web)
    assert "Retry-After" in (await reader.read(request(f"{A}/1"))).error
    await trio.sleep(100)
    assert "disallowed" in (await reader.read(request(f"{A}/2"))).error


async def test_redirects_keep_the_pace_of_their_target(autojump_clock):
    web = Web({f"https://short{n}.test/": Redirect(f"{B}/{n}") for n in range(3)})
    await read_all(reader_of(web), list(web.replies))
    assert web.starts(B) == [0, 0.5, 1]


async def test_redirects_are_capped_in_number_time_and_scheme(autojump_clock):
    web = Web({f"{A}/loop": Redirect("/loop", 4), f"{A}/file": Redirect("ftp://a.test/x")})
    reader = reader_of(web, max_redirects=2)
    assert (await reader.read(request(f"{A}/loop"))).error == "direct: more than 2 redirects"
    assert [hop.timeout for _, hop in web.hops if not hop.robots] == [30, 26, 22]
    assert "http(s)" in (await reader.read(request(f"{A}/file"))).error


async def test_a_redirect_may_add_a_tracking_field(autojump_clock):
    web = Web({f"{A}/1": Redirect("/1?utm_source=x#top")})
    assert (await reader_of(web).read(request(f"{A}/1"))).status == "ok"


async def test_a_cancelled_read_gives_its_place_back(autojump_clock):
    web = Web(latency=lambda url: 5)
    reader = reader_of(web, host_concurrency=1)
    for patience in (1, 7, 0.1):
        with trio.move_on_after(patience):
            await read_all(reader, [f"{A}/1", f"{A}/2"])
    with trio.fail_after(6):
        assert (await reader.read(request(f"{A}/3"))).status == "ok"


async def test_a_busy_host_is_not_forgotten_among_many(autojump_clock):
    web = Web(latency=lambda url: 10 if url == f"{A}/1" else 0)
    reader = reader_of(web, host_concurrency=1)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(reader.read, request(f"{A}/1"))
        await trio.sleep(1)
        await read_all(reader, [f"https://host{n}.test/" for n in range(1100)])
        await reader.read(request(f"{A}/2"))
    assert web.starts(A) == [0, 10]


async def test_a_trusted_origin_is_not_paced(autojump_clock):
    web = Web()
    await read_all(reader_of(web, trusted={A}), [f"{A}/{n}" for n in range(5)])
    assert web.starts() == [0] * 5
