"""Which readers are tried, how often, and what is recorded."""

import msgspec
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from support.readers import GOOD, Web, reader_of, service
from support.site import prose, request
from trio.testing import MockClock

from querymill.stages.errors import ConfigError
from querymill.stages.pages.reader import Candidate, Order
from querymill.stages.pages.settings import PageSettings
from querymill.stages.records import Deferral, Failure, PageRequest, ReaderTry

URL = "https://a.test/page"
DOWN = Failure("network", "connection failed")
BROKE = Deferral("budget", "the budget is spent")
READERS = {
    "direct": Candidate("direct", 0),
    "fire": Candidate("firecrawl-scrape", 0.005),
    "exa": Candidate("exa-contents", 0.001),
    "jina": Candidate("jina", 0.0002),
}


def settings(**table):
    return msgspec.convert(table, PageSettings)


@pytest.mark.parametrize(
    ("domain", "prefer", "expected"),
    [
        ("a.test", None, "direct fire exa jina"),
        ("a.test", "cost", "direct jina exa fire"),
        ("a.test", "speed", "exa direct jina fire"),
        ("gist.github.com", None, "direct jina exa fire"),
        ("docs.a.test", None, "direct jina exa fire"),
        ("notgithub.com", None, "direct fire exa jina"),
        ("reuters.com", None, "direct exa fire jina"),
        ("news.ycombinator.com", None, "jina direct fire exa"),
        ("linkedin.com", None, "fire jina exa direct"),
        ("linkedin.com", "cost", "direct jina exa fire"),
        ("linkedin.com", "speed", "exa jina fire direct"),
    ],
)
def test_order(domain, prefer, expected):
    assert Order(settings(), READERS).readers(domain, prefer) == expected.split()


def test_users_add_classes_and_change_built_in_ones():
    classes = {
        "mine": {"domains": ["www.GitHub.com"], "order": ["exa"]},
        "news": {"order": ["jina"]},
        "difficult": {"domains": ["a.test"]},
    }
    order = Order(settings(classes=classes), READERS)
    firsts = [order.readers(name, None)[0] for name in ("github.com", "reuters.com", "a.test", "x.com")]
    assert firsts == ["exa", "jina", "fire", "direct"]


@pytest.mark.parametrize(
    "table",
    [
        {"top": -1},
        {"timeout": float("nan")},
        {"concurrency": 0},
        {"prefer": "luck"},
        {"readers": []},
        {"readers": ["direct", "direct"]},
        {"user_agent": "a\r\nCookie: b"},
        {"cluster": "http://a/b"},
        {"classes": {"mine": {"domains": ["not a domain"]}}},
        {"tpo": 3},
    ],
)
def test_a_bad_setting_is_named(table):
    with pytest.raises(msgspec.ValidationError, match=next(iter(table))):
        settings(**table)


def test_some_reader_is_needed():
    with pytest.raises(ConfigError, match="readers"):
        reader_of(None)


async def test_the_first_good_result_ends_it(autojump_clock):
    calls = []
    page = await reader_of(Web(), {"jina": service(calls=calls)}).read(request(URL))
    assert (page.status, page.service, page.text, page.tried, calls) == ("ok", "direct", GOOD.text, [], [])
    assert page.length_tokens == pytest.approx(len(GOOD.text) / 4, abs=1)


async def test_the_listed_order_holds(autojump_clock):
    page = await reader_of(Web(), {"jina": service()}, readers=["jina", "direct"]).read(request(URL))
    assert page.service == "jina"


async def test_a_wall_from_a_service_is_paid_for_but_not_kept(autojump_clock):
    wall = "Please complete the security check to access this site. " + prose("safety", 3)
    services = {"one": service(wall), "two": service(price=0.002)}
    page = await reader_of(Web({URL: Failure("unreadable", "HTTP 403")}), services).read(request(URL))
    assert (page.service, page.cost_usd, page.error) == ("two", 0.003, None)
    assert page.tried == [ReaderTry("direct", "HTTP 403"), ReaderTry("one", "a captcha or bot check")]


async def test_a_connection_failure_is_tried_again_after_the_cooldown(autojump_clock):
    web = Web({URL: [DOWN, GOOD]})
    page = await reader_of(web, {"jina": service()}, cooldown=3).read(request(URL))
    assert (page.service, web.starts()) == ("direct", [0, 3])


async def test_a_server_error_is_tried_again_only_for_want_of_another_reader(autojump_clock):
    def web():
        return Web({URL: [Failure("server", "HTTP 502"), GOOD]})

    assert (await reader_of(web(), {"jina": service()}).read(request(URL))).service == "jina"
    assert (await reader_of(web()).read(request(URL))).service == "direct"


async def test_a_deferred_service_leaves_the_page_pending_unless_another_gets_it(autojump_clock):
    web = Web({URL: Failure("unreadable", "HTTP 403")})
    assert await reader_of(web, {"a": service(BROKE), "b": service(None)}).read(request(URL)) == BROKE
    services = {"a": service(BROKE), "b": service(None), "c": service()}
    assert (await reader_of(web, services).read(request(URL))).service == "c"


async def test_a_lost_cluster_is_no_reason_to_pay(autojump_clock):
    lost, calls = Deferral("outage", "lost"), []
    assert await reader_of(Web({URL: lost}), {"jina": service(calls=calls)}).read(request(URL)) == lost
    assert not calls


async def test_services_see_the_hit_id_but_no_password(autojump_clock):
    calls = []
    reader = reader_of(None, {"exa": service(calls=calls)})
    await reader.read(request("https://me:secret@a.test/page", provider="exa", provider_id="7"))
    assert [(call.url, call.provider_id) for call in calls] == [(URL, "7")]


async def test_only_http_is_read(autojump_clock):
    web = Web()
    page = await reader_of(web).read(PageRequest("ftp://a.test/x", "ftp://a.test/x"))
    assert (page.status, page.error, web.hops) == ("failed", "not an http(s) URL", [])


RESULTS = [None, "Too short.", prose("x"), Failure("network", "n"), Failure("server", "s"), BROKE]


@given(st.lists(st.lists(st.sampled_from(RESULTS), min_size=1, max_size=3), min_size=1, max_size=5))
def test_never_more_than_two_attempts_and_two_on_fallbacks(scripts):
    calls = [[] for _ in scripts]
    services = {f"s{n}": service(*script, calls=calls[n]) for n, script in enumerate(scripts)}
    page = trio.run(reader_of(None, services).read, request(URL), clock=MockClock(autojump_threshold=0))
    given = [(script + script[-1:] * 2)[: len(made)] for script, made in zip(scripts, calls, strict=True)]
    first, *others = [sum(result != BROKE for result in results) for results in given]
    assert first <= 2
    assert sum(others) <= 2
    flat = [result for results in given for result in results]
    if prose("x") in flat:
        assert (flat.index(prose("x")), page.status, len(page.tried)) == (len(flat) - 1, "ok", len(flat) - 1)
    elif BROKE in flat:
        assert page == BROKE
    else:
        assert (page.status, page.text, len(page.tried)) == ("failed", None, len(flat))
