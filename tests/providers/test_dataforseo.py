"""DataForSEO's own ways. What it shares with the others is in the contract test."""

from base64 import b64decode

import pytest
from support.chains import FAST
from support.wires import BASE_URL, adapter, dataforseo, dataforseo_task, reply, search, sent

from querymill.stages.records import Options
from querymill.stages.validate import validate, validate_features

URL = "https://a.example/1"


def task(params=None, **options):
    (only,) = sent(adapter("dataforseo", params=params or {}).request([search(**options)], "KEY"))
    return only


def decoded(*arguments, **more):
    result = adapter("dataforseo").decode([search()], reply(dataforseo(dataforseo_task(*arguments, **more))))
    return result[0] if isinstance(result, list) else result


def test_the_login_is_sent_as_basic_to_one_path_however_much_of_it_base_url_has():
    for end in ("", "/v3", "/v3/serp/google/organic/"):
        request = adapter("dataforseo", base_url=f"http://h{end}").request([search()], "me@a.example:p:w")
        assert request.url == "http://h/v3/serp/google/organic/live/advanced"
    assert b64decode(request.headers["authorization"].removeprefix("Basic ")) == b"me@a.example:p:w"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"location_code": 2840}),
        ({"country": "AT"}, {"location_code": 2040}),
        ({"location": "Austin, Texas, United States"}, {"location_name": "Austin,Texas,United States"}),
        ({"location": "1006886"}, {"location_code": 1006886}),
        ({"location": "51.5, -0.12, 200"}, {"location_coordinate": "51.5,-0.12,200"}),
        ({"params": {"location_name": "Spain"}}, {"location_name": "Spain"}),
        ({"params": {"location_name": "Spain"}, "country": "DE"}, {"location_code": 2276}),
    ],
)
def test_exactly_one_place_is_sent(options, expected):
    assert task(**options) == {"keyword": "q", "language_code": "en", "depth": 10} | expected


def test_what_it_cannot_take_is_named():
    warnings = adapter("dataforseo").warnings
    assert not warnings(Options(country="GB", location="London, England, United Kingdom", device="mobile"))
    for options, name in [
        (Options(country="DE", location="Paris, France"), "country"),
        (Options(country="XK"), "country"),
        (Options(device="tablet"), "device"),
        (Options(num_results=50, stop_at=("a.example/blog",)), "stop_at"),
    ]:
        assert name in warnings(options)[0]


def test_depth_is_billed_by_tens_and_ends_at_the_named_domains():
    deep = task(num_results=25, stop_at=("a.example",), language="zh")
    assert (deep["depth"], deep["target_search_mode"], deep["language_code"]) == (30, "all", "zh-CN")
    assert deep["stop_crawl_on_match"] == [{"match_value": "a.example", "match_type": "with_subdomains"}]
    price = adapter("dataforseo").price
    assert (price(search(num_results=25)), price(search("x site:a.example"))) == pytest.approx((0.006, 0.01))
    assert task(include_domains=("a.example",))["keyword"] == "q"


def test_the_plan_counts_what_an_operator_adds_to_the_price(run):
    run(["tea", "oak site:a.example"], {"dataforseo": {"base_url": BASE_URL, **FAST}}, "--dry-run", "--json")
    assert run.last.json["cost_usd"] == pytest.approx(0.012)


def test_the_whole_page_is_read():
    link = {"title": "T", "url": URL, "description": "D"}
    items = [
        {"type": "paid", "rank_group": 1} | link,
        {"type": "featured_snippet"} | link,
        {"type": "answer_box", "text": ["42"], "links": None},
        {"type": "ai_overview", "markdown": "M", "references": [{"url": URL, "title": "T", "text": "D"}]},
        {"type": "organic", "rank_group": 1, "rank_absolute": 5, "url": None},
        {"type": "people_also_ask", "items": [{"title": "Why?", "expanded_element": [link]}]},
        {"type": "organic", "rank_group": 2, "timestamp": "2026-01-02 03:04:05 +00:00"} | link,
        {"type": "local_pack"} | link,
        {"type": "knowledge_graph"} | link,
        {"type": "top_stories", "items": [{"title": "T", "url": URL, "source": "D"}]},
        {"type": "related_searches", "items": ["x"]},
        {"type": "something_new"} | link,
    ]
    found = decoded(cost=0.004, result=[{"items": items, "spell": {"keyword": "queue"}}])
    (hit,), dropped = validate(found.hits, Options())
    assert (hit.rank, hit.position, hit.published_at.day, dropped, found.cost_usd) == (1, 2, 2, 1, 0.004)
    assert {(each.kind, each.title, each.text, each.url) for each in validate_features(found.features)} == {
        *((kind, "T", "D", URL) for kind in ("ad", "answer_box", "local", "knowledge_panel", "news")),
        ("answer_box", None, "42", None),
        ("ai_overview", None, "M", None),
        ("ai_overview_source", "T", "D", URL),
        ("people_also_ask", "Why?", "D", URL),
        ("related_search", "x", None, None),
        ("corrected_query", "queue", None, None),
    }


def test_the_code_of_a_task_decides():
    assert (decoded(40101).kind, decoded(40101).cost_usd) == ("server", 0.002)
    assert decoded(20000).kind == "bad_response"
    assert decoded(40106, []).kind == "server"
    assert "some of the pages" in decoded(40106, [{"type": "organic", "url": URL}]).warnings[0]
    assert decoded(40501, status_message="Invalid Field: 'keyword'.").specific
