"""Replies that once gave a wrong result, a wrong culprit or a wrong bill. Each stands for its kind."""

from datetime import UTC, date, datetime

import pytest
from support.wires import WEB, WIRES, adapter, dataforseo, dataforseo_task, page, read, reply, search, sent

from querymill.stages.fetch.providers.replies import build_request, read_reply
from querymill.stages.records import Options
from querymill.stages.validate import as_time, validate, validate_features

URL, DAY = "https://a.example/1", date(2026, 1, 2)
GOOGLE_LINK = "https://www.google.com/search?q=tea"


def features(found):
    return [(each.kind, each.title, each.text, each.domain) for each in validate_features(found.features)]


def of_dataforseo(*items, **result):
    items = [{"type": "organic", "url": URL}, *items]
    return read("dataforseo", dataforseo(dataforseo_task(result=[{"items": items} | result])))


# What counts as an answer.


@pytest.mark.parametrize("kind", WEB)
@pytest.mark.parametrize("error", [{"error": "It broke"}, {"errors": [{"message": "It broke"}]}])
def test_an_empty_list_beside_an_error_is_no_empty_answer(kind, error):
    failure = read(kind, page(kind, []) | error)
    assert failure.kind == "bad_response" and "It broke" in failure.message
    assert read(kind, page(kind, [URL]) | error).hits


def test_an_error_that_only_says_that_nothing_was_found_is_an_empty_answer():
    said = {"error": "Google didn't return any results."}
    assert read("custom", said, missing_is_empty=True).hits == []
    assert read("custom", {"error": "Out of order"}, missing_is_empty=True).kind == "bad_response"
    assert read("exa", {"results": [], "error": None}).hits == []


def test_a_lone_item_that_echoes_another_query_is_not_taken():
    asked = search('"Green" tea')
    for echo, taken in (("black tea", False), ("green  TEA", True)):
        for body in (item := page("serper", [URL]) | {"searchParameters": {"q": echo}}), [item]:
            assert (getattr(read("serper", body, asked=asked), "kind", "") != "bad_response") == taken
    other = {"results": [{"query": "black tea", "hits": [{"url": URL}]}]}
    assert read("meilisearch", other, asked=asked).kind == "bad_response"


ECHOES = {
    "serpapi": lambda text: {"search_parameters": {"q": text}},
    "searchapi": lambda text: {"search_parameters": {"q": text}},
    "brave": lambda text: {"query": {"original": text}},
    "tavily": lambda text: {"query": text},
    "searxng": lambda text: {"query": text},
}


@pytest.mark.parametrize("kind", ECHOES)
def test_the_reply_to_an_earlier_search_is_not_taken_but_a_reworded_echo_is(kind):
    provider = adapter(kind)

    def answer(text, echo):
        searches, body = [search(text)], reply(page(kind, [URL]) | ECHOES[kind](echo))
        return read_reply(provider, build_request(provider, searches, "KEY"), searches, body)[0]

    assert answer("tea", "tea").hits and answer("tea site:a.example", "tea").hits
    assert answer("cofee", "coffee").hits
    assert answer("oak", "tea").kind == "bad_response"


def test_an_unread_list_stops_the_run_only_if_params_ask_for_it():
    body = {"search_metadata": {"status": "Success"}, "shopping_results": [{"title": "A", "link": URL}]}
    for params in ({}, {"no_cache": True}, {"engine": "google_light"}):
        failure = read("serpapi", body, params=params)
        assert (failure.kind, failure.cost_usd) == ("bad_response", 0.015) and "params" not in failure.message
    for params in ({"engine": "google_shopping"}, {"tbm": "shop"}):
        failure = read("serpapi", body, params=params)
        assert failure.kind == "misconfigured" and f"params.{next(iter(params))}" in failure.message


# Charges.


@pytest.mark.parametrize(
    ("kind", "status", "body", "usd"),
    [
        ("serper", 200, {"credits": 2}, 0.002),
        ("serper", 200, [{"credits": 2}], 0.002),
        ("serper", 200, [{"credits": 2, "searchParameters": {"q": "another"}, "organic": []}], 0.002),
        ("serper", 200, {"credits": 2, "statusCode": 500, "message": "No"}, 0.002),
        ("tavily", 200, {"usage": {"credits": 2}}, 0.016),
        ("exa", 200, {"costDollars": {"total": 0.5}}, 0.5),
        ("exa", 500, {"costDollars": {"total": 0.5}, "error": "No"}, 0.5),
        ("firecrawl", 200, {"success": False, "creditsUsed": 4}, 0.0032),
        ("parallel", 200, {"usage": [{"name": "sku_search", "count": 2}]}, 0.01),
        ("dataforseo", 200, dataforseo(code=50000) | {"cost": 0.02}, 0.02),
        ("custom", 200, {"bill": 0.25}, 0.25),
    ],
)
def test_a_stated_charge_is_counted_though_the_reply_is_of_no_use(kind, status, body, usd):
    failure = read(kind, body, status, **({"cost_path": "bill"} if kind == "custom" else {}))
    assert failure.kind and failure.cost_usd == pytest.approx(usd)


# Whose setting is it?


@pytest.mark.parametrize(
    ("kind", "status", "body", "option"),
    [
        ("serpapi", 400, {"error": "Unsupported `Chicago, IL` location - location parameter."}, "location"),
        ("serpapi", 400, {"error": "Unsupported `aq` country - gl parameter."}, "country"),
        ("serper", 400, {"message": "Invalid country"}, "country"),
        ("serper", 200, [{"statusCode": 400, "message": "We know no place called Chicago, IL"}], "location"),
        ("firecrawl", 400, {"details": [{"field": "location", "message": "No"}]}, "location"),
        ("brave", 422, {"error": {"meta": {"errors": [{"loc": ["header", "x-loc-city"]}]}}}, "location"),
        ("custom", 400, {"error": "Invalid value for region"}, "country"),
        ("serpapi", 400, {"error": "Unsupported `x` safe - safe parameter."}, ""),
    ],
)
def test_a_refusal_is_traced_to_the_option_that_gave_the_value(kind, status, body, option):
    settings = {"body": {"words": "{query}", "region": "{country}"}} if kind == "custom" else {}
    asked = search("tea", location="Chicago, IL", country="AQ", language="en")
    failure = read(kind, body, status, asked, params={"safe": "x"}, **settings)
    assert (failure.kind, failure.option) == ("misconfigured", option)


@pytest.mark.parametrize(
    ("field", "options", "option"),
    [
        ("location_name", {"location": "Chicago, IL", "country": "US"}, "location"),
        ("location_code", {"country": "AQ"}, "country"),
        ("location_code", {"country": "US", "location": "99"}, "location"),
        ("language_code", {"language": "tlh", "location": "Graz"}, "language"),
        ("language_code", {"location": "Graz"}, ""),
    ],
)
def test_a_field_that_dataforseo_refuses_is_traced_to_its_option(field, options, option):
    body = dataforseo(dataforseo_task(40501, status_message=f"Invalid Field: '{field}'."))
    failure = read("dataforseo", body, asked=search(**options))
    assert (failure.kind, failure.option) == ("misconfigured", option)


def test_a_value_is_blamed_only_where_the_message_surely_quotes_it():
    asked = search("tea", location="Atlantis", language="no", device="mobile")
    for said, option in (("Atlantis is nowhere", "location"), ("There is no mobile server free", "")):
        assert read("serpapi", {"error": said}, 400, asked).option == option


def test_a_batch_is_not_blamed_for_a_value_that_only_some_of_it_has():
    serper, refusal = adapter("serper"), reply({"message": "Invalid location"}, 400)
    for places, expected in (("AA", ("misconfigured", "location")), ("AB", ("rejected", ""))):
        searches = [search(f"tea {at}", location=place) for at, place in enumerate(places)]
        failure = read_reply(serper, build_request(serper, searches, "KEY"), searches, refusal)
        assert (failure.kind, failure.option) == expected


@pytest.mark.parametrize(
    ("kind", "status", "body"),
    [
        ("opensearch", 200, {"responses": [{"status": 404, "error": {"type": "index_not_found_exception"}}]}),
        ("opensearch", 200, {"responses": [{"_shards": {"total": 0}, "hits": {"hits": []}}]}),
        ("elasticsearch", 404, {"error": {"type": "index_not_found_exception", "reason": "no such index"}}),
        ("meilisearch", 404, {"message": "Not found", "code": "index_not_found"}),
    ],
)
def test_a_missing_index_is_the_fault_of_the_set_up(kind, status, body):
    failure = read(kind, body, status)
    assert (failure.kind, failure.option) == ("misconfigured", "") and '"docs"' in failure.message


def test_a_custom_api_is_told_at_once_where_its_hits_and_their_urls_are():
    lost = read("custom", {"data": {"items": [{"heading": "A", "meta": {"permalink": URL}}]}})
    assert lost.kind == "misconfigured" and 'url = "meta.permalink"' in lost.message
    lost = read("custom", {"data": {"items": [{"heading": "A", "sku": 7}]}})
    assert lost.kind == "misconfigured" and "heading, sku" in lost.message and "base_url" not in lost.message
    lost = read("custom", {"data": {"products": [{"heading": "A"}]}})
    assert lost.kind == "misconfigured" and 'results = "data.products"' in lost.message

    provider, searches = adapter("custom"), [search()]
    request = build_request(provider, searches, "KEY")
    assert read_reply(provider, request, searches, reply(page("custom", [URL])))[0].hits
    assert read_reply(provider, request, searches, reply(page("custom", [None])))[0].kind == "bad_response"


# What is asked for.


def test_a_deep_crawl_stops_only_at_an_organic_hit_and_is_waited_for():
    provider = adapter("dataforseo")
    (task,) = sent(provider.request([search(num_results=50, stop_at=("a.example",))], "KEY"))
    assert task["find_targets_in"] == ["organic"]
    assert [provider.timeout(search(num_results=n), 30) for n in (8, 100)] == pytest.approx([30, 120])
    assert adapter("linkup").timeout(search(type="deep"), 30) > 60
    assert adapter("dataforseo", params={"load_async_ai_overview": True}).price(search()) == 0.004


def test_linkup_is_sent_no_more_domains_and_no_shorter_range_than_it_takes():
    provider, many = adapter("linkup"), tuple(f"site-{n}.example" for n in range(120))
    for options in (
        {"include_domains": many},
        {"exclude_domains": many},
        {"start_date": DAY, "end_date": DAY},
    ):
        body = sent(provider.request([search(**options)], "KEY"))
        assert "includeDomains" not in body and len(body.get("excludeDomains", ())) <= 100
        assert body.get("fromDate", "") < body.get("toDate", "9")
        assert provider.warnings(Options(**options))


def test_parallel_gets_a_long_query_as_its_objective_and_bills_by_usage():
    text = "Which of these " + "rather long " * 30 + "questions?"
    body = sent(adapter("parallel").request([search(text)], "KEY"))
    (words,) = body["search_queries"]
    assert body["objective"] == text and 180 < len(words) <= 200 and text.startswith(f"{words} ")
    assert "objective" not in sent(adapter("parallel").request([search("x" * 200)], "KEY"))
    usage = [{"name": "sku_search", "count": 1}, {"name": "sku_search_additional_results", "count": 3}]
    found = read("parallel", page("parallel", [URL]) | {"usage": usage}, asked=search(num_results=20))
    assert found.cost_usd == pytest.approx(0.008)


def test_a_wiki_is_searched_by_its_text_wherever_its_script_is():
    wiki, searches = adapter("wikipedia", base_url="http://wiki.test/kb"), [search("coffee")]
    first, second = (wiki.request(searches, None) for _ in range(2))
    assert sent(first)["srwhat"] == "text" and first.url.startswith("http://wiki.test/kb/w/api.php?")
    for request in first, second:  # both were in flight
        assert read_reply(wiki, request, searches, reply(b"", 404)).kind == "server"
    third = wiki.request(searches, None)
    assert third.url.startswith("http://wiki.test/kb/api.php?")
    assert read_reply(wiki, third, searches, reply(b"", 404)).kind == "rejected"
    body = {"query": {"search": [{"title": "A & B"}], "general": {"articlepath": "/kb/index.php?title=$1"}}}
    assert wiki.decode(searches, reply(body))[0].hits[0].url == "http://wiki.test/kb/index.php?title=A_%26_B"
    named = adapter("wikipedia", base_url="http://wiki.test/mw/api.php")
    assert named.request(searches, None).url.startswith("http://wiki.test/mw/api.php?")


# The rest of the page.


@pytest.mark.parametrize(
    ("kind", "box"),
    [
        ("serpapi", {"answer_box": {"type": "organic_result", "snippet": "So.", "link": URL}}),
        ("serpapi", {"answer_box_list": [{"snippet": "So.", "link": URL}]}),
        (
            "searchapi",
            {"answer_box": {"snippet": "So.", "link": GOOGLE_LINK, "organic_result": {"link": URL}}},
        ),
        ("serper", {"answerBox": {"snippet": "So.", "link": URL}}),
    ],
)
def test_a_featured_snippet_keeps_its_source(kind, box):
    found = read(kind, page(kind, ["https://b.example/"]) | box)
    assert features(found) == [("answer_box", None, "So.", "a.example")] and found.features[0].url == URL


def test_an_overview_that_came_without_its_text_is_still_counted():
    stub = {"type": "ai_overview", "asynchronous_ai_overview": True, "markdown": None, "items": None}
    for found in (
        of_dataforseo(stub),
        read("serpapi", page("serpapi", [URL]) | {"ai_overview": {"page_token": "t"}}),
    ):
        assert features(found) == [("ai_overview", None, None, None)]
    assert not read("serpapi", page("serpapi", [URL]) | {"ai_overview": {"error": "None here"}}).features


def test_an_answer_that_comes_in_blocks_is_read():
    blocks = [{"snippet": "A"}, {"type": "list", "list": [{"snippet": "B"}]}]
    asked = {"related_questions": [{"question": "Why?", "text_blocks": blocks}]}
    expanded = [{"title": "Why?", "expanded_element": [{"items": [{"text": "A"}, {"text": "B"}]}]}]
    for found in (
        read("serpapi", page("serpapi", [URL]) | asked),
        of_dataforseo({"type": "people_also_ask", "items": expanded}),
    ):
        assert features(found) == [("people_also_ask", "Why?", "A\nB", None)]


def test_a_suggestion_is_no_correction_and_a_link_to_google_is_no_source():
    for kind, corrected in (("did_you_mean", False), ("showing_results_for", True)):
        assert bool(of_dataforseo(spell={"keyword": "tea", "type": kind}).features) == corrected
    blocks = {
        "search_information": {"spelling_fix": "tea", "organic_results_state": "Results for exact spelling"},
        "related_searches": [{"query": "tea", "link": GOOGLE_LINK}],
        "knowledge_graph": {"title": "Tea", "website": GOOGLE_LINK},
    }
    assert features(read("serpapi", page("serpapi", [URL]) | blocks)) == [
        ("related_search", "tea", None, None),
        ("knowledge_panel", "Tea", None, None),
    ]


def test_brave_s_markup_becomes_text():
    marked, plain = "It&#x27;s <strong>R&amp;D</strong> for x&copy=1 and vector<int>", "It's R&D for x&copy=1"
    body = WIRES["brave"].reply([WIRES["brave"].hit(URL, marked, marked)])
    found = read("brave", body | {"faq": {"results": [{"question": marked, "answer": marked}]}})
    (hit,), _ = validate(found.hits, Options())
    assert {hit.title, hit.snippet, *features(found)[0][1:3]} == {f"{plain} and vector<int>"}


def test_the_dates_of_google_news():
    assert as_time("10/07/2025, 05:00 PM, +0000 UTC") == datetime(2025, 10, 7, 17, tzinfo=UTC)
    assert as_time("10/07/2025, 12:15 AM, -0500 CDT") == datetime(2025, 10, 7, 5, 15, tzinfo=UTC)
    assert as_time("10/07/2025") is None
