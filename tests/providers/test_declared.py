"""Adapters whose requests and fields the user describes: Meilisearch, Elasticsearch and custom."""

from datetime import date

import httpx
import msgspec
import pytest
from support.wires import BASE_URL, adapter, parameters, reply, search, sent

from querymill.stages.errors import ConfigError
from querymill.stages.fetch.providers.custom import Custom, CustomSettings
from querymill.stages.records import Options
from querymill.stages.validate import validate


def custom(**settings):
    return Custom(
        msgspec.convert({"base_url": BASE_URL, "query": {"q": "{query}"}} | settings, CustomSettings)
    )


def hits_of(provider, body):
    return validate(provider.decode([search()], reply(body))[0].hits, Options())[0]


def test_meilisearch_batch():
    meili = adapter("meilisearch", params={"filter": "year > 2000"}, fields={"snippet": "plot"})
    shared = {"indexUid": "docs", "filter": "year > 2000", "showRankingScore": True}
    shared |= {"attributesToCrop": ["plot"], "cropLength": 40}
    searches = [search('a" OR 1=1', num_results=3), search("word " * 11, num_results=0)]
    assert sent(meili.request(searches, None)) == {
        "queries": [shared | {"q": 'a" OR 1=1', "limit": 3}, shared | {"q": "word " * 11}]
    }
    short, long = meili.decode(searches, reply({"results": [{"hits": []}] * 2}))
    assert not short.warnings and "first 10 words" in long.warnings[0]
    with pytest.raises(ValueError, match="1 answers for 2"):
        meili.decode(searches, reply({"results": [{"hits": []}]}))


def test_a_document_without_a_url_gets_its_address_in_the_engine():
    meili = adapter("meilisearch", base_url="http://127.0.0.1:9")
    document = {"id": 0, "content": "Whole", "_formatted": {"content": "Cropped"}, "_rankingScore": 0.5}
    (hit,) = hits_of(meili, {"results": [{"hits": [document]}]})
    assert hit.url == "http://127.0.0.1:9/indexes/docs/documents/0"
    assert (hit.snippet, hit.score, hit.provider_id) == ("Cropped", 0.5, "0")
    document = {"_id": "a/b", "_index": "docs-1", "_score": 2, "highlight": {"body": ["One", "Two"]}}
    (hit,) = hits_of(adapter("opensearch"), {"responses": [{"hits": {"hits": [document]}}]})
    assert (hit.url, hit.snippet, hit.score) == (f"{BASE_URL}/docs-1/_doc/a%2Fb", "One\nTwo", 2)


def test_msearch_request():
    engine = adapter("elasticsearch", query={"match": {"body": "{query}"}}, fields={"published": "day"})
    request = engine.request([search('a:b\n"}'), search("c", end_date=date(2026, 3, 4))], "me:secret")
    assert request.body.endswith(b"\n") and request.headers["authorization"] == "Basic bWU6c2VjcmV0"
    days = {"range": {"day": {"lte": "2026-03-04||/d", "format": "strict_date"}}}
    assert sent(request) == [
        {},
        {"query": {"match": {"body": 'a:b\n"}'}}, "size": 8},
        {},
        {"query": {"bool": {"must": {"match": {"body": "c"}}, "filter": days}}, "size": 8},
    ]
    assert engine.warnings(Options(end_date=date(2026, 3, 4))) == []


def test_msearch_items_fail_alone():
    one = {"hits": [{"_id": "1"}]}
    responses = [
        {"hits": one},
        {"status": 404, "error": {"type": "index_not_found_exception", "reason": "no such index"}},
        {"status": 500, "error": {"root_cause": [{"type": "too_many_nested_clauses", "reason": "1024"}]}},
        {"hits": one, "_shards": {"failed": 1}},
        {"hits": {"hits": []}, "timed_out": True},
    ]
    good, lost, huge, partial, blank = adapter("elasticsearch").decode(
        [search()] * 5, reply({"responses": responses})
    )
    assert len(good.hits) == len(partial.hits) == 1 and not good.warnings and partial.warnings
    assert [(item.kind, item.specific) for item in (lost, huge, blank)] == [
        ("misconfigured", False),
        ("rejected", True),
        ("server", False),
    ]


@pytest.mark.parametrize(
    ("kind", "settings", "said"),
    [
        ("meilisearch", {"index": ""}, "index"),
        ("opensearch", {"index": ""}, "index"),
        ("opensearch", {"query": {"match_all": {}}}, "search words"),
        ("opensearch", {"params": {"query": {}}}, "params.query"),
    ],
)
def test_bad_engine_settings(kind, settings, said):
    with pytest.raises(ConfigError, match=said):
        adapter(kind, **settings)


def test_custom_body_keeps_types_and_leaves_out_what_is_empty():
    body = {
        "text": "find {query} {{title}} { url }",
        "size": "{count}",
        "filter": {"sites": "{include_domains}", "since": "{start_date:%d.%m.%Y}", "lang": "in-{language}"},
        "fixed": [False, 0, "", {}],
    }
    provider = custom(query={}, body=body)
    plain = {"text": 'find "{count}" {title} { url }', "size": 8, "fixed": [False, 0, "", {}]}
    assert sent(provider.request([search('"{count}"')], None)) == plain
    options = {"include_domains": ("a.org",), "start_date": date(2026, 3, 4), "language": "de"}
    filled = sent(provider.request([search(**options)], None))
    assert filled["filter"] == {"sites": ["a.org"], "since": "04.03.2026", "lang": "in-de"}
    assert provider.warnings(Options(**options, country="DE")) == [
        "custom has no country option; it is ignored"
    ]


@pytest.mark.parametrize(("text", "escaped"), [("a/../b?c#d", "a%2F..%2Fb%3Fc%23d"), ("..", "%2E%2E")])
def test_custom_path_cannot_be_left(text, escaped):
    url = custom(query={}, path="/find/{query}").request([search(text)], None).url
    assert httpx.URL(url).raw_path.decode() == f"/prefix/find/{escaped}"


def test_custom_headers_cannot_be_split():
    provider = custom(headers={"X-Words": "{query}", "X-Country": "{country}"})
    headers = provider.request([search("é\r\nHost: x")], None).headers
    assert headers == {"accept": "application/json", "x-words": "%C3%A9%0D%0AHost: x"}


def test_custom_key_goes_where_it_is_named_or_else_is_a_bearer_token():
    request = custom(api_key_env="K", query={"q": "{query}", "token": "{key}"}).request([search()], "a+b")
    assert parameters(request.url)["token"] == "a+b" and "authorization" not in request.headers
    assert custom(api_key_env="K").request([search()], "KEY").headers["authorization"] == "Bearer KEY"


def test_custom_paging():
    provider = custom(query={"q": "{query}", "n": "{count}", "from": "{offset}", "p": "{page}"}, page_size=2)
    third = [search(page=2, num_results=5)]
    assert provider.pages(third[0].options) == 3
    assert sent(provider.request(third, None)) == {"q": "q", "n": "2", "from": "4", "p": "3"}
    pages = [reply({"results": [{"url": "https://a.org/"}] * n}) for n in (2, 1)]
    assert [provider.decode(third, page)[0].more for page in pages] == [True, False]


def test_custom_field_paths_and_templates():
    fields = {"url": "https://a.org/p/{ref.0}", "title": ["missing", "dc.title"], "snippet": "doc.body"}
    results = [{"ref": ["a b#1"], "dc.title": "Dotted", "doc": {"body": "word " * 999}}, {"ref": []}]
    (hit,) = hits_of(custom(results=".", fields=fields), results)
    assert (hit.url, hit.title, len(hit.snippet)) == ("https://a.org/p/a%20b%231", "Dotted", 500)


def test_custom_cost_empties_error_rules_and_limit_headers():
    provider = custom(
        missing_is_empty=True,
        cost_path="bill.usd",
        error_path="fault",
        errors=[{"contains": "slow down", "kind": "rate_limited"}],
        limit_headers={"remaining": "X-Calls-Left"},
    )
    (found,) = provider.decode([search()], reply({"bill": {"usd": 0.25}, "fault": None}))
    assert (found.hits, found.cost_usd) == ([], 0.25)
    assert provider.decode([search()], reply({"fault": "Slow down"})).kind == "rate_limited"
    assert provider.limit_headers({"x-calls-left": "3"})["x-ratelimit-remaining"] == "3"


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"query": {}}, "never sends the search words"),
        ({"query": {"q": "{qurey}"}}, "query uses {qurey}"),
        ({"headers": {"X-Key": "{key}"}}, "api_key_env"),
        ({"headers": {"Authorization": "Bearer hunter2"}}, "seems to hold a key"),
        ({"headers": {"X Y": "z"}}, "does not allow"),
        ({"path": "search"}, 'Start it with "/"'),
        ({"method": "GET", "body": {}}, "no body"),
        ({"path": "/{page}"}, "page_size"),
        ({"path": "/{cursor}", "page_size": 5}, "go together"),
        ({"cursor_path": "next", "page_size": 5}, "use next_path"),
        ({"next_path": "next"}, "page_size"),
        ({"max_results": 0}, "1 or more"),
        ({"errors": [{"kind": "quota"}]}, "every failure"),
    ],
)
def test_bad_custom_settings(settings, said):
    with pytest.raises(ConfigError) as caught:
        custom(**settings)
    assert said in str(caught.value) and "hunter2" not in str(caught.value)
