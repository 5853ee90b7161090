"""The rules that no adapter's answer gets past, and the rest of the results page."""

import random
from datetime import date

import pytest
from support.wires import WEB, WIRES, adapter, page, read, reply, search, sent

from querymill.stages.fetch.providers.base import RawHit
from querymill.stages.fetch.providers.replies import build_request
from querymill.stages.records import Options
from querymill.stages.urls import site_filter
from querymill.stages.validate import joined, validate, validate_features

every_kind = pytest.mark.parametrize("kind", WIRES)
URL, DAY = "https://a.example/1", date(2026, 1, 2)
OPAQUE = ["https://www.google.com/goto?url=a", "https://google.co.uk/goto?url=b", "/goto?url=c"]


@pytest.mark.parametrize("kind", WEB)
def test_hits_that_lead_nowhere_are_no_answer_and_are_paid_for(kind):
    for urls in [OPAQUE] if kind == "custom" else [OPAQUE, [None, "ftp://a.example/"]]:
        failure = read(kind, page(kind, urls), cost=0.007)
        assert (failure.kind, failure.cost_usd) == ("bad_response", 0.007)
    found = read(kind, page(kind, [*OPAQUE, URL]))
    (hit,), dropped = validate(found.hits, Options())
    assert (hit.rank, hit.position, dropped) == (1, 4, 3) and "/goto" in found.warnings[0]


@pytest.mark.parametrize("kind", WEB)
def test_a_list_that_cannot_be_read_is_no_empty_answer(kind):
    assert read(kind, WIRES[kind].empty or page(kind, [])).hits == []
    failure = read(kind, page(kind, []) | {"patents": [{"title": "A", "link": URL}]})
    assert failure.kind == ("misconfigured" if kind == "custom" else "bad_response")
    assert '"patents"' in failure.message


def test_an_empty_answer_is_one_that_was_declared():
    assert read("serpapi", {"search_metadata": {"status": "Success"}}).kind == "bad_response"
    assert read("linkup", {"error": {"code": "SEARCH_QUERY_NO_RESULT"}}, 400).hits == []
    assert (
        read("custom", page("custom", []) | {"ads": [{"title": "A", "url": URL}]}, ignore=["ads"]).hits == []
    )


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("serpapi", {"news_results": [{"link": URL}]}),
        ("serpapi", {"news_results": [{"title": "An event", "stories": [{"link": URL}]}]}),
        ("serper", {"news": [{"link": URL}]}),
        ("brave", {"type": "search", "news": {"results": [{"url": URL}]}}),
        ("firecrawl", {"success": True, "data": {"news": [{"url": URL}]}}),
        ("you", {"results": {"news": [{"url": URL}]}}),
    ],
)
def test_news_alone_are_the_hits(kind, body):
    found = read(kind, body)
    assert ([hit.url for hit in found.hits], found.features) == ([URL], [])


def test_batch_items_are_matched_by_their_echo():
    serper = adapter("serper")
    searches = [search("a"), search("a", country="DE"), search("a", 1), search("b"), search("c")]
    items = [
        {"searchParameters": {"gl": "us", "page": 1} | asked, "organic": [{"link": f"{URL}{at}"}]}
        for at, asked in enumerate(sent(serper.request(searches, "KEY")))
    ]
    for seed in range(20):
        found = serper.decode(searches, reply(random.Random(seed).sample(items, 5)))
        assert [each.hits[0].url for each in found] == [f"{URL}{at}" for at in range(5)]
    *_, missing, last = serper.decode(searches, reply([*items[:3], items[4], {"organic": []}]))
    assert (missing.kind, last.hits[0].url) == ("bad_response", f"{URL}4")


@every_kind
def test_a_path_in_a_filter_never_shuts_out_more_than_was_meant(kind):
    provider, path = adapter(kind), ("town.example/people",)
    excluding = repr(sent(build_request(provider, [search(exclude_domains=path)], "KEY")))
    assert excluding.count("town.example") == excluding.count(path[0])
    for name in ("include_domains", "exclude_domains"):
        on_the_wire = path[0] in repr(sent(build_request(provider, [search(**{name: path})], "KEY")))
        assert on_the_wire != any(name in line for line in provider.warnings(Options(**{name: path})))


def test_paths_match_by_whole_segments():
    sites = (site_filter("https://www.town.example/people/"),)
    paths = ["people", "people/ann?x=1", "peoples", "old/people", "people/../shop"]
    raw = [RawHit(f"https://town.example/{path}") for path in paths]
    assert [hit.position for hit in validate(raw, Options(include_domains=sites))[0]] == [1, 2]
    assert [hit.position for hit in validate(raw, Options(exclude_domains=sites))[0]] == [3, 4, 5]
    assert [site_filter(text) for text in ("*.a.org/", "a.org/?p=1", "a.org/*/x")] == ["a.org", None, None]


@pytest.mark.parametrize(
    ("kind", "options", "name", "value", "warns"),
    [
        ("brave", {"language": "ja"}, "search_lang", "jp", False),
        ("brave", {"language": "no"}, "search_lang", "nb", False),
        ("brave", {"language": "sw"}, "search_lang", None, True),
        ("brave", {"country": "SG"}, "country", "ALL", True),
        ("serpapi", {"language": "zh"}, "hl", "zh-cn", False),
        ("serpapi", {"language": "nb-no"}, "hl", "no", False),
        ("you", {"language": "zh-tw"}, "language", "ZH-HANT", False),
        ("tavily", {"country": "DE", "type": "fast"}, "country", None, True),
        ("tavily", {"start_date": DAY, "end_date": DAY}, "end_date", "2026-01-03", True),
    ],
)
def test_closed_lists_and_conflicts_are_mapped_or_reported(kind, options, name, value, warns):
    provider = adapter(kind)
    assert sent(provider.request([search(**options)], "KEY")).get(name) == value
    assert bool(provider.warnings(Options(**options))) == warns


@pytest.mark.parametrize(
    ("kind", "error", "name"),
    [
        ("brave", {"code": "VALIDATION", "meta": {"errors": [{"loc": ["query", "country"]}]}}, "country"),
        ("brave", {"code": "VALIDATION", "meta": {"errors": [{"loc": ["query", "q"]}]}}, None),
        ("serpapi", "Unsupported `de` country - gl parameter.", "gl"),
        ("tavily", "Invalid country. Must be one of the list.", "country"),
        ("linkup", {"message": "Validation failed", "details": [{"field": "maxResults"}]}, "maxResults"),
        ("firecrawl", "The words exceed the limit", None),
        ("tavily", "Cannot search for invalid country codes", None),
    ],
)
def test_a_refused_parameter_is_named_and_the_query_is_not_blamed(kind, error, name):
    failure = read(kind, {"error": error}, 422, search("invalid country codes", country="DE"))
    assert failure.kind == ("misconfigured" if name else "invalid")
    assert failure.option == ("country" if name in ("gl", "country") else "")
    assert failure.option or not name or f'"{name}"' in failure.message


@pytest.mark.parametrize(("own", "expected"), [([1, 3], [3, 5]), ([11, 12], [11, 12]), ([None, "x"], [3, 4])])
def test_positions_go_on_across_pages(own, expected):
    second = [RawHit(f"{URL}{at}", position=number) for at, number in enumerate(own)]
    hits, _ = validate(joined([RawHit(None, position=1), RawHit(URL, position=2)], second), Options())
    assert [hit.position for hit in hits] == [2, *expected]


def test_a_place_for_brave():
    headers = adapter("brave").request([search(location="München, Bavaria, Germany")], "KEY").headers
    assert [headers[f"x-loc-{part}"] for part in ("city", "state-name", "country")] == [
        "Munchen",
        "Bavaria",
        "DE",
    ]
    assert "location" in adapter("brave").warnings(Options(location="東京"))[0]


ASKED = [{"question": "Why?", "snippet": "So.", "answer": "So.", "link": URL, "url": URL}] * 2
ALSO_ASKED = ("people_also_ask", 1, "Why?", "So.", "a.example")
OVERVIEW = {"text_blocks": [{"snippet": "A"}, {"list": [{"snippet": "B"}]}], "references": [{"link": URL}]}


@pytest.mark.parametrize(
    ("kind", "blocks", "expected"),
    [
        ("serper", {"peopleAlsoAsk": ASKED, "answerBox": 0, "ads": [None, {}]}, [ALSO_ASKED]),
        ("brave", {"faq": {"results": ASKED}}, [ALSO_ASKED]),
        ("serpapi", {"related_questions": ASKED, "ai_overview": {"error": "None"}}, [ALSO_ASKED]),
        (
            "serpapi",
            {"ai_overview": OVERVIEW},
            [("ai_overview", 1, None, "A\nB", None), ("ai_overview_source", 1, None, None, "a.example")],
        ),
        (
            "searxng",
            {"suggestions": ["x", "y"]},
            [("related_search", 1, "x", None, None), ("related_search", 2, "y", None, None)],
        ),
        ("tavily", {"answer": "So."}, [("answer_box", 1, None, "So.", None)]),
        ("custom", {"faq": ASKED}, [ALSO_ASKED]),
    ],
)
def test_features(kind, blocks, expected):
    declared = {"features": [{"kind": "people_also_ask", "path": "faq", "title": "question"}]}
    found = read(kind, page(kind, [URL]) | blocks, **(declared if kind == "custom" else {}))
    features = validate_features(found.features)
    assert [(each.kind, each.position, each.title, each.text, each.domain) for each in features] == expected


def test_searxng_is_believed_once_it_has_found_hits_without_that_engine():
    searxng = adapter("searxng")

    def without(engines, results):
        body = {
            "results": results,
            "unresponsive_engines": [[name, "Suspended: CAPTCHA"] for name in engines],
        }
        return searxng.decode([search()], reply(body))

    assert without(["bing"], []).kind == "overloaded"
    without(["bing"], [{"url": URL}])
    assert without(["bing"], [])[0].hits == []
    assert without(["bing", "google"], []).kind == "overloaded"


def test_jina_refusing_one_url_keeps_the_key():
    failure = adapter("jina").classify(reply({"code": 403, "status": 40301, "message": "No"}, 403))
    assert (failure.kind, failure.specific) == ("rejected", True)
