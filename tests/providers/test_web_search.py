"""The requests and oddities of each hosted search service."""

from datetime import UTC, date, datetime

import pytest
from support.wires import WIRES, adapter, reply, search, sent

from querymill.stages.errors import ConfigError
from querymill.stages.records import Options
from querymill.stages.validate import validate

EVERYTHING = {
    "num_results": 5,
    "country": "GB",
    "language": "pt-br",
    "include_domains": ("a.org", "b.org"),
    "exclude_domains": ("x.a.org",),
    "start_date": date(2026, 1, 2),
    "end_date": date(2026, 3, 4),
}
WITH_SITES = "q site:a.org OR site:b.org -site:x.a.org"
TBS = "cdr:1,cd_min:01/02/2026,cd_max:03/04/2026"
TRANSLATED = {
    "exa": {
        "query": "q",
        "type": "auto",
        "numResults": 5,
        "contents": {"highlights": True},
        "includeDomains": ["a.org", "b.org"],
        "excludeDomains": ["x.a.org"],
        "startPublishedDate": "2026-01-02T00:00:00.000Z",
        "endPublishedDate": "2026-03-04T23:59:59.999Z",
        "userLocation": "GB",
    },
    "tavily": {
        "query": "q",
        "max_results": 5,
        "include_usage": True,
        "include_published_date": True,
        "include_domains": ["a.org", "b.org"],
        "exclude_domains": ["x.a.org"],
        "start_date": "2026-01-02",
        "end_date": "2026-03-04",
        "country": "united kingdom",
        "language": "pt",
    },
    "brave": {
        "q": WITH_SITES,
        "count": "5",
        "country": "GB",
        "search_lang": "pt-br",
        "freshness": "2026-01-02to2026-03-04",
        "text_decorations": "false",
    },
    "serper": {"q": WITH_SITES, "num": 5, "gl": "gb", "hl": "pt-br", "tbs": TBS},
    "serpapi": {"engine": "google", "q": WITH_SITES, "gl": "gb", "hl": "pt-br", "tbs": TBS, "api_key": "KEY"},
    "searchapi": {
        "engine": "google",
        "link": "resolved",
        "q": WITH_SITES,
        "gl": "gb",
        "hl": "pt-br",
        "time_period_min": "01/02/2026",
        "time_period_max": "03/04/2026",
    },
    "perplexity": {
        "query": "q",
        "max_results": 5,
        "search_domain_filter": ["a.org", "b.org"],
        "search_after_date_filter": "01/02/2026",
        "search_before_date_filter": "03/04/2026",
        "country": "GB",
        "search_language_filter": ["pt"],
    },
    "firecrawl": {
        "query": "q",
        "limit": 5,
        "includeDomains": ["a.org", "b.org"],
        "tbs": TBS,
        "country": "GB",
    },
    "searxng": {"q": WITH_SITES, "format": "json", "pageno": "1", "language": "pt-BR"},
    "wikipedia": {
        "action": "query",
        "list": "search",
        "format": "json",
        "formatversion": "2",
        "maxlag": "5",
        "srwhat": "text",
        "meta": "siteinfo",
        "srsearch": "q",
        "srlimit": "5",
    },
}


def asks(kind, text="q", page=0, **options):
    return sent(adapter(kind).request([search(text, page, **options)], "KEY"))


def decode(kind, body, **settings):
    return adapter(kind, **settings).decode([search()], reply(body))


@pytest.mark.parametrize("kind", TRANSLATED)
def test_common_options_are_translated(kind):
    assert asks(kind, **EVERYTHING) == TRANSLATED[kind]


@pytest.mark.parametrize("kind", TRANSLATED)
def test_zero_results_leaves_the_count_to_the_provider(kind):
    assert not {"numResults", "max_results", "count", "num", "limit", "srlimit"} & set(
        asks(kind, num_results=0)
    )


@pytest.mark.parametrize(
    ("kind", "url"),
    {
        "exa": "https://api.exa.ai/search",
        "tavily": "https://api.tavily.com/search",
        "brave": "https://api.search.brave.com/res/v1/web/search",
        "serper": "https://google.serper.dev/search",
        "serpapi": "https://serpapi.com/search.json",
        "perplexity": "https://api.perplexity.ai/search",
        "firecrawl": "https://api.firecrawl.dev/v2/search",
        "wikipedia": "https://en.wikipedia.org/w/api.php",
    }.items(),
)
def test_default_endpoints(kind, url):
    assert adapter(kind, base_url=None).request([search()], "KEY").url.partition("?")[0] == url


@pytest.mark.parametrize(
    ("kind", "wanted", "pages", "third_page"),
    [
        ("brave", 45, 3, {"count": "20", "offset": "2"}),
        ("serper", 25, 3, {"num": 10, "page": 3}),
        ("serpapi", 30, 3, {"start": "20"}),
        ("searchapi", 30, 3, {"page": "3"}),
        ("openalex", 250, 3, {"per_page": "100", "page": "3"}),
        ("crossref", 2500, 3, {"rows": "1000", "offset": "2000"}),
        ("semanticscholar", 5000, 10, {"limit": "100", "offset": "200"}),
        ("searxng", 31, 4, {"pageno": "3"}),
        ("wikipedia", 1200, 3, {"srlimit": "500", "sroffset": "1000"}),
        ("brave", 999, 10, {"offset": "2"}),
    ],
)
def test_paging(kind, wanted, pages, third_page):
    assert adapter(kind).pages(Options(num_results=wanted)) == pages
    assert asks(kind, page=2, num_results=wanted).items() >= third_page.items()


@pytest.mark.parametrize(
    ("kind", "last", "not_last"),
    [
        ("brave", {"query": {"more_results_available": False}}, {"query": {"more_results_available": True}}),
        ("serpapi", {}, {"serpapi_pagination": {"next": "https://serpapi.com/next"}}),
        ("searchapi", {}, {"pagination": {"next": "https://www.google.com/next"}}),
        ("openalex", {}, {"meta": {"count": 2}}),
        ("semanticscholar", {}, {"next": 8}),
        ("wikipedia", {}, {"continue": {"sroffset": 8}}),
    ],
)
def test_the_last_page_is_recognised(kind, last, not_last):
    body = WIRES[kind].reply([WIRES[kind].hit("https://a.org/")])
    assert [decode(kind, body | extra)[0].more for extra in (last, not_last)] == [False, True]


@pytest.mark.parametrize(
    ("kind", "limit"),
    [("tavily", 400), ("brave", 600), ("firecrawl", 500), ("wikipedia", 300), ("perplexity", 8192)],
)
def test_a_long_query_is_refused_before_it_is_sent(kind, limit):
    assert adapter(kind).refuse(search("x" * limit)) is None
    assert str(limit) in adapter(kind).refuse(search("x" * (limit + 1)))
    assert adapter(kind, max_query_length=9000).refuse(search("x" * (limit + 1))) is None


@pytest.mark.parametrize(
    ("kind", "status", "body", "expected", "specific"),
    [
        ("exa", 403, {"error": "No", "tag": "PROHIBITED_CONTENT"}, "rejected", True),
        ("exa", 403, {"error": "No", "tag": "FEATURE_DISABLED"}, "rejected", False),
        ("exa", 402, {"error": "No", "tag": "X402_PAYMENT_REQUIRED"}, "auth", False),
        ("exa", 400, {"error": "No", "tag": "INVALID_REQUEST_BODY"}, "rejected", False),
        ("tavily", 400, {"detail": {"error": "No: query is too long"}}, "rejected", True),
        ("tavily", 422, {"detail": [{"msg": "No", "loc": ["body"]}]}, "invalid", False),
        ("tavily", 433, {"detail": {"error": "No"}}, "quota", False),
        ("tavily", 434, {"detail": {"error": "No"}}, "overloaded", False),
        ("brave", 402, {"error": {"code": "USAGE_LIMIT_EXCEEDED", "detail": "No"}}, "quota", False),
        ("brave", 422, {"error": {"code": "VALIDATION", "detail": "No"}}, "invalid", False),
        ("serper", 400, {"message": "No. Query pattern not allowed for free accounts"}, "rejected", True),
        ("perplexity", 402, b"No", "quota", False),
        ("searxng", 403, b"<h1>No</h1>", "rejected", False),
        ("wikipedia", 403, b"No", "rejected", False),
    ],
)
def test_failures_of_their_own(kind, status, body, expected, specific):
    failure = adapter(kind).classify(reply(body, status))
    assert (failure.kind, failure.specific) == (expected, specific)
    assert failure.message.startswith(f"HTTP {status}: No")


@pytest.mark.parametrize(
    ("kind", "options", "params", "usd"),
    [
        ("exa", {}, {}, 0.007),
        ("exa", {"type": "lite", "num_results": 25}, {}, 0.019),
        ("exa", {}, {"type": "deep"}, 0.015),
        ("exa", {"type": "brand-new"}, {}, None),
        ("tavily", {}, {"search_depth": "advanced"}, 0.016),
        ("perplexity", {"type": "fast"}, {}, 0.001),
        ("firecrawl", {"num_results": 11}, {}, 0.0032),
    ],
)
def test_prices(kind, options, params, usd):
    assert adapter(kind, params=params).price(search(**options)) == pytest.approx(usd)


@pytest.mark.parametrize(("kind", "usd"), [("tavily", 0.008), ("serper", 0.001), ("firecrawl", 0.0016)])
def test_credits_are_priced_from_the_list_unless_the_user_knows_better(kind, usd):
    assert decode(kind, WIRES[kind].reply([]))[0].cost_usd == pytest.approx(usd)
    assert decode(kind, WIRES[kind].reply([]), cost=0.0003)[0].cost_usd == 0.0003


def test_exa_passes_any_type_and_names_the_retired_ones():
    for name in ("neural", "keyword", "fast", "deep", "lite", "brand-new"):
        assert asks("exa", type=name)["type"] == name
        assert bool(adapter("exa").warnings(Options(type=name))) == (name in ("neural", "keyword", "fast"))


def test_exa_keeps_ids_dates_cost_and_notices():
    hit = {"id": "e1", "url": "https://a.org/", "publishedDate": "2026-03-02", "highlights": ["One.", "Two."]}
    (found,) = decode(
        "exa", {"results": [hit], "costDollars": {"total": 0.005}, "notices": ["site: dropped"]}
    )
    (hit,), _ = validate(found.hits, Options())
    assert (hit.provider_id, hit.snippet, hit.published_at) == (
        "e1",
        "One.\nTwo.",
        datetime(2026, 3, 2, tzinfo=UTC),
    )
    assert (found.cost_usd, found.warnings) == (0.005, ["exa sent a notice (site: dropped)"])


@pytest.mark.parametrize("total", [-1, "free", float("nan"), True, 1e300])
def test_an_unbelievable_cost_is_no_cost(total):
    assert decode("exa", {"results": [], "costDollars": {"total": total}})[0].cost_usd is None


def test_tavily_names_a_country_that_it_cannot_send():
    assert "country" not in asks("tavily", country="ZZ")
    assert "ZZ" in adapter("tavily").warnings(Options(country="ZZ"))[0]


def test_site_operators_never_make_a_query_too_long():
    many = tuple(f"site-{n}.example" for n in range(60))
    assert asks("brave", include_domains=many)["q"] == "q"
    assert 380 < len(asks("brave", exclude_domains=many)["q"]) <= 400


def test_excluded_domains_where_one_list_is_allowed():
    assert asks("perplexity", exclude_domains=("a.org",))["search_domain_filter"] == ["-a.org"]
    assert asks("firecrawl", exclude_domains=("a.org",))["excludeDomains"] == ["a.org"]


def test_serper_batch_keeps_order_and_fails_by_item():
    serper, searches = adapter("serper"), [search("a"), search("b", country="DE"), search("c")]
    assert sent(serper.request(searches, "KEY")) == [
        {"q": "a", "num": 8},
        {"q": "b", "num": 8, "gl": "de"},
        {"q": "c", "num": 8},
    ]
    items = [{"organic": [{"link": "https://a.org/"}]}, {"message": "Busy", "statusCode": 429}, None]
    first, second, third = serper.decode(searches, reply(items))
    assert (first.hits[0].url, second.kind, third.kind) == ("https://a.org/", "rate_limited", "bad_response")
    for short in (items[:2], items[0]):
        with pytest.raises(ValueError, match="answers for 3 queries"):
            serper.decode(searches, reply(short))


def test_serpapi_opaque_links_are_dropped():
    links = ["/goto?url=abc", "https://www.google.com/goto?url=abc", "https://a.org/goto?url=abc"]
    (found,) = decode("serpapi", {"organic_results": [{"link": link} for link in links]})
    hits, dropped = validate(found.hits, Options())
    assert ([hit.url for hit in hits], dropped) == (links[2:], 2)


def test_firecrawl_wait_is_read_from_the_text():
    body = {"success": False, "error": "Rate limit exceeded. " + "Upgrade. " * 40 + "Please retry after 17s"}
    assert adapter("firecrawl").classify(reply(body, 429)).retry_after == 17


def test_searxng_commands_stay_text():
    assert (
        asks("searxng", "!!g css !important :hover <3 a!b")["q"] == '"!!g" css "!important" ":hover" "<3" a!b'
    )
    assert "quoted" in adapter("searxng").decode([search("!x")], reply({"results": []}))[0].warnings[0]


def test_searxng_silent_engines():
    def with_engine(reason, results=()):
        return decode("searxng", {"results": results, "unresponsive_engines": [["bing", reason]]})

    assert with_engine("too many requests").kind == "rate_limited"
    assert with_engine("Suspended: too many requests").kind == "overloaded"
    assert with_engine("timeout", [{"url": "https://a.org/"}])[0].warnings == [
        "searxng had no answer from some engines (bing: timeout)"
    ]


def test_wikipedia_builds_urls_and_plain_snippets():
    page = {
        "title": "Who? AC/DC 100%",
        "pageid": 7,
        "snippet": '<span class="searchmatch">a</span> &lt;b&gt;',
    }
    wiki, german = adapter("wikipedia", base_url=None), [search(language="de-ch")]
    assert wiki.request(german, None).url.startswith("https://de.wikipedia.org/w/api.php?")
    (hit,), _ = validate(wiki.decode(german, reply({"query": {"search": [page]}}))[0].hits, Options())
    assert hit.url == "https://de.wikipedia.org/wiki/Who%3F_AC/DC_100%25"
    assert (hit.snippet, hit.provider_id) == ("a <b>", "7")
    assert wiki.refuse(search(language="other.example/"))


def test_wikipedia_errors_come_as_200():
    lag = decode("wikipedia", {"error": {"code": "maxlag", "info": "Lagged"}})
    assert (lag.kind, lag.retry_after) == ("rate_limited", 5)
    assert decode("wikipedia", {"error": {"code": "cirrussearch-too-busy-error"}}).kind == "overloaded"
    long = decode("wikipedia", {"error": {"code": "cirrussearch-query-too-long-with-exemptions"}})
    assert (long.kind, long.specific) == ("rejected", True)


def test_wikipedia_limit_follows_the_contact():
    known = adapter("wikipedia", base_url="https://de.wikipedia.org", contact="me@a.example")
    assert (known.profile.max_rate, known.profile.max_concurrency) == ("200/min", 3)
    assert " (me@a.example) httpx/" in known.request([search()], None).headers["user-agent"]
    assert adapter("wikipedia", base_url=None).profile.max_rate == "10/min"
    assert adapter("wikipedia").profile.max_rate is None  # a wiki of one's own
    for contact in ("me", "me@a.example\r\nX: y", "me@a.example\n"):
        with pytest.raises(ConfigError, match="contact"):
            adapter("wikipedia", contact=contact)
