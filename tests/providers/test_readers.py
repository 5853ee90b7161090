"""The services that read pages."""

import pytest
from support.wires import BASE_URL, WIRES, adapter, reply, sent

from querymill.stages.fetch.providers.base import Search
from querymill.stages.records import Options

A, B, C = "https://a.example/1?x=y", "https://b.example/2", "https://c.example/3"
READERS = {
    "exa": (
        "/contents",
        {"urls": [A], "text": True},
        {"results": [{"id": A, "url": A, "title": "T", "text": "Body"}]},
    ),
    "tavily": (
        "/extract",
        {"urls": [A], "format": "markdown"},
        {"results": [{"url": A, "title": "T", "raw_content": "Body"}], "failed_results": []},
    ),
    "firecrawl": (
        "/scrape",
        {"url": A, "formats": ["markdown"], "onlyMainContent": True, "timeout": 24_000},
        {"success": True, "data": {"markdown": "Body", "metadata": {"title": "T", "statusCode": 200}}},
    ),
    "jina": (f"/{A}", None, {"code": 200, "data": {"url": A, "title": "T", "content": "Body"}}),
}


def reader(kind, **settings):
    found = adapter(kind, **settings)
    return found.reader(found.settings) if found.searches else found


def pages(*urls):
    return [Search(url, Options()) for url in urls]


@pytest.mark.parametrize("kind", READERS)
def test_a_page_is_read_and_search_settings_stay_out(kind):
    path, body, answer = READERS[kind]
    service = reader(kind, params={"type": "deep"}, max_query_length=5, api_key_env="K")
    request = service.request(pages(A), "KEY")
    assert (request.url, request.body and sent(request)) == (BASE_URL + path, body)
    assert any(value.endswith("KEY") for value in request.headers.values())
    ((hit,),) = [found.hits for found in service.decode(pages(A), reply(answer))]
    assert (hit.url, hit.title, hit.text) == (A, "T", "Body")
    assert not service.searches and service.price(pages(A)[0]) > 0 and service.refuse(pages(A)[0]) is None
    with pytest.raises(ValueError, match="says no"):
        service.decode(pages(A), reply({"error": "says no"}))


@pytest.mark.parametrize("kind", READERS)
def test_account_failures_are_not_blamed_on_the_page(kind):
    wire = WIRES.get(kind, WIRES["exa"])
    for (status, body), expected in (
        (wire.throttle, "rate_limited"),
        (wire.quota, "quota"),
        (wire.bad_key, "auth"),
    ):
        failure = reader(kind).classify(reply(body, status))
        assert (failure.kind, failure.specific) == (expected, False)


def test_exa_joins_by_id():
    wanted = [Search(A, Options(), ref="id-a"), *pages(B, C, "https://d.example/", "https://e.example/")]
    assert sent(reader("exa").request(wanted[:2], "KEY")) == {"ids": ["id-a", B], "text": True}
    answer = {
        "results": [
            {"id": "https://D.example", "text": "D"},
            {"id": "id-a", "url": "https://moved.example/", "text": "A"},
        ],
        "statuses": [
            {"id": C, "status": "error", "error": {"tag": "CRAWL_TIMEOUT"}},
            {"id": B, "status": "error", "error": {"tag": "CRAWL_NOT_FOUND", "httpStatusCode": 404}},
        ],
        "costDollars": {"total": 0.002},
    }
    a, b, c, d, e = reader("exa").decode(wanted, reply(answer))
    assert [(found.hits[0].text, found.cost_usd) for found in (a, d)] == [("A", 0.001), ("D", 0.001)]
    assert [(item.kind, item.specific) for item in (b, c, e)] == [
        ("rejected", True),
        ("timeout", True),
        ("rejected", True),
    ]
    assert b.message == "CRAWL_NOT_FOUND (the page gave HTTP 404)"


def test_tavily_joins_by_url():
    answer = {"results": [{"url": B, "raw_content": "B"}], "failed_results": [{"url": A, "error": "Blocked"}]}
    a, b = reader("tavily").decode(pages(A, B), reply(answer))
    assert (a.kind, a.message, a.specific, a.cost_usd, b.hits[0].text) == (
        "rejected",
        "Blocked",
        True,
        0,
        "B",
    )


def test_firecrawl_page_failures():
    scrape = reader("firecrawl")
    (gone,) = scrape.decode(pages(A), reply({"data": {"markdown": "Oops", "metadata": {"statusCode": 404}}}))
    (no_host,) = scrape.decode(pages(A), reply({"success": False, "code": "SCRAPE_DNS_RESOLUTION_ERROR"}))
    bad_tls = scrape.classify(reply({"success": False, "code": "SCRAPE_SSL_ERROR"}, 500))
    slow, broken = scrape.classify(reply({}, 408)), scrape.classify(reply({"error": "Oops"}, 500))
    assert [(item.kind, item.specific, item.cost_usd) for item in (gone, no_host, bad_tls, slow, broken)] == [
        ("rejected", True, 0.0008),
        ("rejected", True, 0),
        ("rejected", True, 0),
        ("timeout", True, 0),
        ("server", False, 0),
    ]


@pytest.mark.parametrize(
    "warning", ["Target URL returned error 404: Not Found", "This page may need a CAPTCHA"]
)
def test_jina_failed_target_looks_like_success(warning):
    answer = {"data": {"content": "Sorry", "warning": warning, "usage": {"tokens": 1000}}}
    (failure,) = reader("jina", api_key_env="K").decode(pages(A), reply(answer))
    assert (failure.kind, failure.specific, failure.message) == ("rejected", True, warning)
    assert failure.cost_usd == pytest.approx(0.00005)


def test_jina_statuses_and_fragments():
    jina = reader("jina")
    assert jina.classify(reply({"status": 42903, "retryAfter": 9}, 429)).retry_after == 9
    assert jina.classify(reply({"status": 40202}, 402)).kind == "rejected"
    assert jina.classify(reply({}, 451)).specific
    request = jina.request(pages(B + "#/route"), None)
    assert (request.url, sent(request)) == (BASE_URL + "/", {"url": B + "#/route"})


def test_jina_without_a_key_is_free_and_slow(monkeypatch):
    monkeypatch.delenv("JINA_API_KEY", raising=False)
    jina = reader("jina", base_url=None)
    assert (jina.profile.max_rate, jina.price(pages(A)[0])) == ("20/min", 0)
    monkeypatch.setenv("JINA_API_KEY", "KEY")
    assert reader("jina", base_url=None).profile.max_rate is None
