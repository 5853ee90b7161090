"""A `custom` API that pages by cursor or by link, through the command."""

import json
from collections import Counter

import pytest
from support.chains import KEY, mock
from support.wires import parameters, read, sent

TOTAL, SIZE = 7, 2


def shop(url, **settings):
    table = {"kind": "custom", "base_url": f"{url}/shop", "query": {"q": "{query}"}, "page_size": SIZE}
    return {"shop": table | {"rate": "unlimited"} | settings}


def page_of(words, start):
    """The hits from `start`, and where the next page starts."""
    numbers = range(start, min(start + SIZE, TOTAL))
    hits = [{"url": f"https://a.example/{words}/{n}", "offer": {"price": n}} for n in numbers]
    return {"results": hits}, start + SIZE if start + SIZE < TOTAL else None


def urls(table, words="oak"):
    return [
        hit["url"].removeprefix(f"https://a.example/{words}/")
        for hit in table("results")
        if words in hit["url"]
    ]


def test_a_cursor_keeps_its_type_and_a_stopped_search_goes_on_from_it(run):
    def answer(_, asked):
        body, following = page_of(asked["q"], asked["after"][0] if asked["after"] != "*" else 0)
        return body | {"meta": {"cursor": following and [following, "id"]}}

    settings = {"query": {}, "body": {"q": "{query}", "after": "{cursor}"}, "cursor_path": "meta.cursor"}
    settings |= {"first_cursor": "*", "extra_fields": {"price": "offer.price", "none": "lacking"}}
    with mock(lambda *each: (402, {}, {}) if len(seen) == 3 else answer(*each)) as (url, seen):
        run(["oak"], shop(url, **settings), "-n", 50, code=4)
        table = run(["oak"], shop(url, **settings), "-n", 50)
    assert [sent(each)["after"] for each in seen] == ["*", [2, "id"], [4, "id"], [4, "id"], [6, "id"]]
    assert [json.loads(hit["extra"]) for hit in table("results")] == [
        {"price": n, "none": None} for n in range(7)
    ]


@pytest.mark.parametrize("place", ["header", "next", "meta.onward"])
def test_links_are_followed_with_the_key_which_is_never_stored(run, tmp_path, place):
    def answer(_, asked):
        body, following = page_of(asked["q"], int(asked.get("from", 0)))
        link = following and f"?from={following}&q={asked['q']}&token={KEY}&again={KEY}"
        if place == "header":
            return 200, body, {"link": f'</first>; rel="first", <{link}>; rel="next"'} if link else {}
        return body | (
            {"next": link and f"{url}/shop{link}"} if place == "next" else {"meta": {"onward": link}}
        )

    settings = {"api_key_env": "TEST_KEY", "query": {"q": "{query}", "token": "{key}"}}
    with mock(answer) as (url, seen):
        own = {"next_path": place} if "." in place else {}
        table = run(["oak", "elm"], shop(url, **settings, **own), "-n", 5)
    assert urls(table) == urls(table, "elm") == list("01234") and len(seen) == 6
    for request in seen:
        asked = parameters(request.url)
        assert (request.url.count("token="), asked["token"], asked.get("again", KEY)) == (1, KEY, KEY)
    assert KEY not in repr(table("search_pages"))
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_link_to_another_origin_or_to_the_same_page_is_not_followed(run):
    with mock(lambda *_: {}) as (elsewhere, strays):

        def answer(_, asked):
            link = f"{elsewhere}/shop?q=oak" if asked["q"] == "oak" else "?q=elm&from=0"
            return page_of(asked["q"], 0)[0] | {"next": link}

        with mock(answer) as (url, seen):
            table = run(["oak", "elm"], shop(url, api_key_env="TEST_KEY"), "-n", 50)
    assert not strays and Counter(sent(each)["q"] for each in seen) == {"oak": 1, "elm": 2}
    (oak,) = (row for row in table("queries") if row["query"] == "oak")
    assert oak["result_count"] == 2 and "another server" in oak["warnings"][0]


def test_links_that_go_in_a_circle_are_left_and_a_short_key_in_them_is_not_stored(run):
    def answer(_, asked):
        start = int(asked.get("from", 0))
        return page_of("oak", start)[0] | {"next": f"?q=oak&from={(start + SIZE) % 6}&by=short-key"}

    with mock(lambda *each: (402, {}, {}) if len(seen) == 2 else answer(*each)) as (url, seen):
        chain = shop(url, api_key_env="TEST_KEY")
        (page,) = run(["oak"], chain, "-n", 50, code=4, TEST_KEY="short-key")("search_pages")
        table = run(["oak"], chain, "-n", 50, TEST_KEY="short-key")
    assert "by=[key]" in page["found"] and sent(seen[-1])["by"] == "short-key"
    assert (len(seen), urls(table)) == (5, list("012345")) and "circle" in table("queries")[0]["warnings"][0]


def test_numbered_pages_that_keep_repeating_are_left_but_one_repeat_is_not(run):
    def answer(_, asked):
        page = int(asked["page"])
        return page_of(asked["q"], 0 if asked["q"] == "oak" else SIZE * max(0, page - 2))[0]

    with mock(answer) as (url, seen):
        table = run(["oak", "elm"], shop(url, query={"q": "{query}", "page": "{page}"}), "-n", 20)
    assert Counter(sent(each)["q"] for each in seen)["oak"] == 3
    assert (urls(table), urls(table, "elm")) == (list("01"), list("0123456"))
    warnings = {row["query"]: row["warnings"] for row in table("queries")}
    assert "circle" in warnings["oak"][0] and not warnings["elm"]


def test_a_search_that_cannot_go_on_says_why():
    full = page_of("oak", 0)[0]
    for settings, body, why in (
        ({}, full | {"next": "/2"}, "set page_size"),
        ({"page_size": SIZE}, full, "no link"),
    ):
        found = read("custom", body, results="results", fields={}, **settings)
        assert not found.more and why in found.warnings[0]


def test_a_wrong_setting_is_mended_by_run_since_resume_remembers_it(run):
    with mock(lambda path, _: (404, {}, {}) if path == "typo" else page_of("oak", 0)[0]) as (url, _):
        run(list("abcd"), shop(f"{url}/typo"), code=4)
        assert "give the `querymill run` command again" in run.last.out and "resume" not in run.last.out
        assert len(run(list("abcd"), shop(url))("queries")) == 4


def test_hits_without_a_url_stop_the_run_at_the_first_reply(run):
    with mock(lambda *_: {"results": [{"name": "Oak", "href": "https://a.example/"}]}) as (url, seen):
        table = run([f"oak {n}" for n in range(50)], shop(url, concurrency=1), code=4)
    assert len(seen) == 1 and not table("queries")
    assert 'url = "href"' in run.last.err and "base_url" not in run.last.err
