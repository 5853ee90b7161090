"""The adapters inside `querymill run`, over real sockets."""

import json
import time
from collections import Counter

import httpx
import pyarrow.parquet as pq
import pytest
from support import command
from support.chains import FAST, KEY, found, mock, querymill, table
from support.folders import virtual_run
from support.servers import free_port, missing, program, serving
from support.wires import WIRES, dataforseo, dataforseo_task, parameters, sent

from querymill.stages.errors import ConfigError
from querymill.stages.fetch.jobs import NEUTRAL
from querymill.stages.similar.index import Model
from querymill.stages.similar.settings import SimilarSettings


def test_every_adapter_answers_in_one_chain(run):
    """Each provider knows only the query that is its own name, and the canary's."""

    def answer(kind, body):
        return found(kind, *[f"https://{kind}.example/"] * (WIRES[kind].words(body) in (kind, NEUTRAL.text)))

    with mock(answer) as (url, seen):
        chain = {kind: table(kind, url, batch_size=1)[kind] for kind in WIRES}
        read = run(list(WIRES), chain, "--keep-raw")
    assert {row["query"]: (row["provider"], row["result_count"]) for row in read("queries")} == {
        kind: (kind, 1) for kind in WIRES
    }
    canaries = sum(attempt["purpose"] == "probe" for attempt in read("attempts"))  # after many empty answers
    assert len(seen) - canaries == sum(range(len(WIRES) + 1))
    for request in seen:
        place, value = WIRES[request.url.split("/")[1]].key_in
        given = parameters(request.url)[place[1:]] if place[0] == "?" else request.headers[place]
        assert given == value.replace("KEY", KEY)
    wiki = next(request for request in seen if request.url.startswith("/wikipedia"))
    assert wiki.headers["user-agent"].count("querymill/") == 1 and "no contact" in wiki.headers["user-agent"]
    assert KEY not in repr([read(name) for name in ("attempts", "queries", "runs")])


def test_a_real_meilisearch_in_batches_and_then_from_the_cache(run, tmp_path):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [
        program("meilisearch"),
        "--no-analytics",
        "--http-addr",
        f"127.0.0.1:{port}",
        "--master-key",
        KEY,
    ]
    documents = [{"id": n, "title": f"Part {n}", "content": f"The manual of part {n}."} for n in range(2000)]
    with (
        serving([*command, "--max-indexing-memory", "128Mb"], port, cwd=tmp_path),
        httpx.Client(base_url=url, headers={"authorization": f"Bearer {KEY}"}, timeout=60) as client,
    ):
        task = client.post("/indexes/parts/documents", json=documents).json()["taskUid"]
        deadline = time.monotonic() + 90
        while (status := client.get(f"/tasks/{task}").json()["status"]) != "succeeded":
            assert status != "failed" and time.monotonic() < deadline
            time.sleep(0.05)
        meili = {
            "kind": "meilisearch",
            "base_url": url,
            "index": "parts",
            "batch_size": 50,
            "api_key_env": "TEST_KEY",
        }
        queries = [f'"{n}"' for n in range(2000)]
        read = run(queries, {"docs": meili}, "-n", 1)
        lost = run(queries[:200], {"docs": meili | {"index": "nothing"}}, out="lost", code=4)
        refused = run(
            queries[:200], {"docs": meili}, out="refused", code=4, TEST_KEY="another-key-0123456789"
        )
    assert 40 <= len(read("attempts")) <= 60
    texts = {row["query_id"]: row["query"].strip('"') for row in read("queries")}
    hits = read("results")
    assert len(hits) == 2000
    for hit in hits:
        n = texts[hit["query_id"]]
        assert (hit["url"], hit["snippet"]) == (
            f"{url}/indexes/parts/documents/{n}",
            f"The manual of part {n}.",
        )
        assert 0 < hit["score"] <= 1
    assert not lost("errors") and 'no index "nothing"' in lost("attempts")[0]["message"]
    assert not refused("errors") and {row["outcome"] for row in refused("attempts")} == {"auth"}

    again = run(queries, {"docs": meili}, "-n", 1, out="again")
    assert not again("attempts") and {row["source"] for row in again("queries")} == {"cache"}


def test_a_batch_retries_only_its_failed_items_and_is_split_when_rejected(run):
    asked = Counter()

    def answer(_, body):
        texts = [item["q"] for item in (body if isinstance(body, list) else [body])]
        if "poison" in texts:
            return 400, {"message": "Query pattern not allowed for free accounts", "statusCode": 400}, {}
        asked.update(texts)
        items = [
            {"message": "Oops", "statusCode": 500}
            if (text, asked[text]) == ("flaky", 1)
            else found("serper", f"https://a.example/{text}")
            for text in texts
        ]
        return items if isinstance(body, list) else items[0]

    good = [f"q{n}" for n in range(38)]
    with mock(answer) as (url, seen):
        read = run([*good[:5], "poison", *good[5:], "flaky"], table("serper", url, batch_size=20), code=3)
    assert asked == dict.fromkeys(good, 1) | {"flaky": 2} and len(seen) < 20
    assert [(row["query"], row["kind"]) for row in read("errors")] == [("poison", "rejected")]
    texts = {row["query_id"]: row["query"] for row in read("queries")}
    assert all(hit["url"] == f"https://a.example/{texts[hit['query_id']]}" for hit in read("results"))


def test_long_queries_alone_fall_back_and_keep_their_domain_filter(run):
    queries = [f"query {n} " + "long " * 90 * (n % 75 == 1) for n in range(824)]
    with mock(lambda kind, _: found(kind, "https://other.example/", "https://www.a.example/")) as (url, seen):
        read = run(queries, table("tavily", url) | table("custom", url), "--include-domain", "a.example")
    assert Counter(request.url.split("/")[1] for request in seen) == {"tavily": 813, "custom": 11}
    assert Counter(hit["domain"] for hit in read("results")) == {"a.example": 824}
    for row in read("queries"):
        assert (row["provider"] == "custom") == (len(row["query"]) > 400)
        assert (row["provider"] == "custom") == ("no include_domains" in " ".join(row["warnings"] or ()))


def test_searxng_without_engines_is_retried_and_never_cached(tmp_path):
    down, asked = {"results": [], "unresponsive_engines": [["bing", "timeout"]]}, Counter()

    def answer(request):
        asked[query := request.url.params["q"]] += 1
        return httpx.Response(200, json=down if query == "b" else found("searxng", "https://a.example/"))

    transport = httpx.MockTransport(answer)
    transport.hosts = ["a"]
    for out in (tmp_path / "first", tmp_path / "second"):
        virtual_run(out, ["a", "b"], transport, a={"kind": "searxng"}, cache={"enabled": True})
        assert command.parquet(out, "SELECT query, attempts FROM {errors}") == [("b", 4)]
    canaries = 2 * 2  # in each run, before b may fail
    assert asked == {"a": 1 + canaries, "b": 8}


def test_brave_pages_are_joined_and_its_uncapped_month_is_not_exhaustion(run):
    headers = {
        "X-RateLimit-Limit": "50, 0",
        "X-RateLimit-Policy": "50;w=1, 0;w=2592000",
        "X-RateLimit-Remaining": "49, 0",
        "X-RateLimit-Reset": "1, 700000",
    }

    def answer(kind, body):
        start = int(body.get("offset", 0)) * int(body["count"])
        return 200, found(kind, *(f"https://a.example/{n + 1}" for n in range(start, start + 20))), headers

    with mock(answer) as (url, seen):
        read = run(list("abcd"), table("brave", url), "-n", 45)
    assert len(seen) == 12 and {round(row["cost_usd"], 6) for row in read("queries")} == {0.015}
    assert Counter((hit["rank"], hit["url"]) for hit in read("results")) == {
        (n, f"https://a.example/{n}"): 4 for n in range(1, 46)
    }


def test_pages_are_read_by_hit_id_and_a_failed_one_goes_to_the_next_service(run):
    text = "This sentence is part of an article about trees. " * 20

    def answer(kind, body):
        if "query" in body:
            return {"results": [{"id": f"id-{n}", "url": f"https://a.example/{n}"} for n in (1, 2)]}
        if kind == "tavily":
            return {"results": [{"url": url, "raw_content": text} for url in body["urls"]]}
        gone = {"id": "id-1", "status": "error", "error": {"tag": "CRAWL_NOT_FOUND"}}
        return {
            "results": [{"id": name, "text": text} for name in body["ids"] if name != "id-1"],
            "statuses": [gone],
        }

    with mock(answer) as (url, seen):
        read = run(
            ["oak"],
            table("exa", url) | table("tavily", url),
            "--pages",
            2,
            "--prefer",
            "cost",
            readers=["exa", "tavily"],
        )
    assert {page["url"]: (page["service"], page["text"].strip()) for page in read("pages")} == {
        "https://a.example/1": ("tavily", text.strip()),
        "https://a.example/2": ("exa", text.strip()),
    }
    assert sorted(name for request in seen for name in sent(request).get("ids", ())) == ["id-1", "id-2"]


PLUGIN = """
from querymill.stages.fetch.providers import wire
from querymill.stages.fetch.providers.base import Found, Profile, Provider
from querymill.stages.text import load_json

class Acme(Provider):
    kind = "acme"
    profile = Profile(base_url="https://acme.example", key_envs=("TEST_KEY",), rate="100/s")

    def request(self, searches, key):
        return wire.post(self.base_url + "/find", wire.bearer(key), {"q": searches[0].text})

    def decode(self, searches, reply):
        return [Found(wire.hits(wire.objects(load_json(reply.body), "docs"), "url", "text", "date"))]
"""


def test_a_provider_from_an_installed_package_runs_and_is_listed(run, tmp_path, monkeypatch):
    info = tmp_path / "site/acme-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[querymill.providers]\nacme = acme:Acme\nbroken = acme:Nothing\n")
    (info.parent / "acme.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(info.parent)
    with mock(lambda _, body: {"docs": [{"url": f"https://a.example/{body['q']}"}]}) as (url, _):
        read = run(["oak"], {"acme": {"base_url": url}})
    assert [(hit["provider"], hit["url"]) for hit in read("results")] == [("acme", "https://a.example/oak")]

    variables = {"EXA_API_KEY": "", "BRAVE_API_KEY": "", "BRAVE_SEARCH_API_KEY": KEY}
    listing, shown = querymill("providers", "--json", **variables), querymill("providers", **variables)
    rows = {row["kind"]: row for row in json.loads(listing.out)}
    assert [
        (rows[kind]["key_env"], rows[kind]["key_set"], rows[kind]["price_usd"])
        for kind in ("exa", "brave", "acme")
    ] == [
        ("EXA_API_KEY", False, 0.007),
        ("BRAVE_SEARCH_API_KEY", True, 0.005),
        ("TEST_KEY", True, None),
    ]
    assert '"broken" (acme:Nothing) cannot be loaded' in listing.err
    assert all(kind in shown.out for kind in rows)


def test_a_similar_query_is_not_bought_again_after_a_resume(run):
    try:
        Model(SimilarSettings().model)
    except ConfigError as error:
        missing(f"the similar extra and its model ({error})")
    first = ["flights from Paris to Rome", "hotels in Ghent", "ghent hotels"]
    with mock(lambda kind, _: found(kind, "https://a.example/")) as (url, seen):
        run(first, table("exa", url), "--similar")
        read = run([*first, "paris to rome flights", "rome to paris flights"], table("exa", url), "--similar")
    rows = read("queries")
    texts = {row["query_id"]: row["query"] for row in rows}
    assert {row["query"]: texts[row["duplicate_of"]] for row in rows if row["source"] == "similar"} == {
        "ghent hotels": "hotels in Ghent",
        "paris to rome flights": "flights from Paris to Rome",
    }
    assert (len(seen), len(read("results"))) == (3, 5)


class TestWhoseFault:
    """Canaries across runs. The verdicts themselves are tested in virtual time, in tests/pipeline."""

    @pytest.fixture
    def job(self, tmp_path):
        return command.Job(tmp_path)

    RETRY = "[retry]\nbase_delay = 0.01\nceiling = 1"

    def test_an_outage_of_empty_answers_is_neither_recorded_nor_remembered(self, job):
        good = 30

        def answer(kind, body):
            return found("exa", "https://a.example/") if len(seen) <= good else {"results": []}

        with mock(answer) as (url, seen):
            ran = job.queries(200).provider(url, self.RETRY, concurrency=1).run()
            assert (ran.code, ran.json["queries_succeeded"], ran.json["queries_pending"]) == (4, 30, 170)
            assert len(seen) < 50
            assert job.sql("SELECT DISTINCT outcome FROM {attempts} WHERE purpose = 'probe'") == [("empty",)]
            good = 1000
            assert job.run().code == 0
        assert job.sql("SELECT status, count(*) FROM {queries} GROUP BY 1") == [("ok", 200)]

    def test_bad_rows_fail_though_the_good_ones_were_answered_in_an_earlier_run(self, job):
        def answer(kind, body):
            return (500, {}, {}) if "bad" in body["query"] else found("exa", "https://a.example/")

        with mock(answer) as (url, _):
            assert job.queries(["good"]).provider(url, self.RETRY).run().code == 0
            job.queries(["good", *(f"bad {n}" for n in range(12))])
            resumed, retried = job.run("--no-cache"), job.run("--no-cache", "--retry-failed")
            job.out = job.out.with_name("from the cache")
            for ran in resumed, retried, job.run():
                assert (ran.code, ran.json["queries_failed"], ran.json["queries_pending"]) == (3, 12, 0)


def test_short_pages_keep_their_positions_and_features_and_warn(run):
    def answer(kind, body):
        start = body.get("start", "0")
        links = ["/goto?url=x", *(f"https://a.example/{start}/{n}" for n in range(7))]
        return {
            "organic_results": [{"link": link, "position": n} for n, link in enumerate(links, 1)],
            "related_searches": [{"query": "other"}],
            "serpapi_pagination": {"next": "https://serpapi.example/next"},
        }

    with mock(answer) as (url, _):
        read = run(["tea"], table("serpapi", url), "-n", "20", "--json")
    kind = "serpapi gave fewer hits than asked while more were on offer"
    assert run.last.json["warnings_by_kind"][kind] == 1 and f"1 search: {kind}" in run.last.err
    assert [hit["position"] for hit in read("results")] == [*range(2, 9), *range(10, 17)]
    features = [(each["kind"], each["position"], each["title"]) for each in read("features")]
    assert features == [("related_search", 1, "other"), ("hidden_hit", 1, None), ("hidden_hit", 9, None)]
    assert any("fewer hits" in warning for warning in read("queries")[0]["warnings"])


@pytest.mark.parametrize(
    ("refusal", "named"),
    [
        ((400, {"error": "Unsupported `xx` country - gl parameter."}, {}), "gl parameter"),
        ({"search_metadata": {"status": "Success"}, "jobs_results": [{"title": "A"}]}, '"jobs_results"'),
    ],
)
def test_a_refused_parameter_or_an_unread_list_stops_the_run(run, tmp_path, refusal, named):
    with mock(lambda kind, body: refusal) as (url, seen):
        chain = table("serpapi", url, params={"engine": "google_jobs"})
        run([f"tea {n}" for n in range(30)], chain, "--country", "XX", code=4)
    assert len(seen) <= 4
    assert named in pq.read_table(tmp_path / "out" / "attempts")["message"][0].as_py()
    assert not list((tmp_path / "out").glob("errors/*.parquet")) or not pq.read_table(
        tmp_path / "out" / "errors"
    )


@pytest.mark.parametrize("kind", ["serpapi", "dataforseo", "serper"])
def test_a_place_that_is_refused_fails_its_rows_alone_and_stops_the_run_only_as_a_flag(run, tmp_path, kind):
    place = "Chicago, IL"

    def answer(kind, body):
        if "Chicago" not in json.dumps(body):
            good = found(kind, "https://a.example/")
            return [good] * len(body) if kind == "serper" and type(body) is list else good
        if kind == "dataforseo":
            return dataforseo(dataforseo_task(40501, status_message="Invalid Field: 'location_name'."))
        return 400, {"error": f"Unsupported `{place}` location - location parameter."}, {}

    listed = tmp_path / "places.csv"
    rows = [f'tea {n},"{place if n in (3, 50, 59) else "Graz, Austria"}"' for n in range(60)]
    listed.write_text("\n".join(["query,location", *rows]))
    with mock(answer) as (url, seen):
        chain = table(kind, url, concurrency=1)
        read = run(listed, chain, "--column", "location=location", code=3)
        assert sorted(row["query"] for row in read("errors")) == ["tea 3", "tea 50", "tea 59"]
        assert all(place in row["message"] for row in read("errors")) and len(read("queries")) == 60
        assert kind == "serper" or sum("Chicago" in repr(request) for request in seen) == 1
        each = ["--each", "location=Graz, Austria", "--each", f"location={place}"]
        for flags in (["--location", place], each):
            read = run(["oak", "elm"], chain, *flags, out=flags[0][2:], code=4)
            assert place in run.last.err and not read("errors")


@pytest.mark.parametrize(
    ("kind", "error", "times_sent"),
    [
        ("searchapi", {"error": "Location was not found."}, 1),
        ("firecrawl", {"error": "Invalid request body", "details": [{"path": ["location"]}]}, 1),
        ("firecrawl", {"error": "Bad request", "path": "/v2/search"}, 2),
    ],
)
def test_a_row_s_place_is_named_however_it_is_refused(run, tmp_path, kind, error, times_sent):
    def answer(kind, body):
        return (400, error, {}) if body.get("location") == "Atlantis" else found(kind, "https://a.example/")

    listed = tmp_path / "places.csv"
    listed.write_text("query,location\noak,Graz\nelm,Atlantis\nash,Graz\nfir,Atlantis\nyew,Graz")
    with mock(answer) as (url, seen):
        read = run(listed, table(kind, url, concurrency=1), "--column", "location=location", code=3)
    assert ['the location "Atlantis"' in row["message"] for row in read("errors")] == [True, True]
    assert sum("Atlantis" in repr(request) for request in seen) == times_sent


def test_news_are_hits_and_paging_stops_at_the_named_domains_in_the_place_asked_for(run):
    def answer(kind, body):
        page = int(body.get("start", 0)) // 10
        return {
            "news_results": [{"link": f"https://www.page{page}.example/{n}"} for n in range(10)],
            "serpapi_pagination": {"next": "https://serpapi.example/next"},
        }

    flags = ["-n", 50, "--stop-at", "page0.example", "--stop-at", "page1.example"]
    with mock(answer) as (url, seen):
        chain = table("serpapi", url, params={"tbm": "nws"})
        read = run(["tea"], chain, *flags, "--location", "Graz, Austria", "--device", "Mobile")
    assert [(sent(each)["location"], sent(each)["device"]) for each in seen] == [
        ("Graz, Austria", "mobile")
    ] * 2
    (row,) = read("queries")
    assert (row["result_count"], row["warnings"], row["location"], row["device"]) == (
        20,
        [],
        "Graz, Austria",
        "mobile",
    )


def test_a_shuffled_batch_with_opaque_links_an_echoed_key_and_a_path_filter(run, tmp_path):
    key = "k3y+with/Signs=0123456789"

    def item(asked):
        word = asked["q"].split()[0]
        links = [f"https://town.example/{path}/{word}" for path in ("shop", "people")]
        links = ["https://www.google.com/goto?url=x"] if word == "hidden" else links
        return {"searchParameters": asked, "organic": [{"link": link, "title": key} for link in links]}

    def answer(kind, body):
        items = [item(asked) for asked in reversed(body)] if isinstance(body, list) else item(body)
        return json.dumps(items).replace("+", "\\u002b").replace("=0", "\\u003D0").encode()

    words, flags = ["ann", "bob", "hidden", "cy"], ["--include-domain", "town.example/people", "--json"]
    with mock(answer) as (url, _):
        read = run(words, table("serper", url), *flags, code=3, TEST_KEY=key)
        run(words, table("serper", url), *flags, "--dry-run", out="next", TEST_KEY=key)
    asked = {row["query_id"]: row["query"] for row in read("queries")}
    assert {(asked[hit["query_id"]], hit["url"], hit["title"]) for hit in read("results")} == {
        (word, f"https://town.example/people/{word}", "[key]") for word in ("ann", "bob", "cy")
    }
    assert [(each["query"], each["attempts"] > 1) for each in read("errors")] == [("hidden", True)]
    assert run.last.json["cached"] == 3
    assert not any(b"0123456789" in path.read_bytes() for path in (tmp_path / "home").rglob("cache*"))


def test_brave_is_sent_only_codes_that_it_has_and_the_plan_names_the_others(run):
    def answer(kind, body):
        known = (body["search_lang"], body["country"]) == ("jp", "ALL")
        return found(kind, "https://a.example/") if known else (422, {"error": {"code": "VALIDATION"}}, {})

    with mock(answer) as (url, _):
        run(["tea", "oak"], table("brave", url), "--language", "ja", "--country", "SG", "--json")
    warning = 'brave has no country "SG"; it is ignored'
    assert run.last.json["warnings_by_kind"] == {warning: 2} and f"warning: {warning}" in run.last.err


def test_a_true_empty_stands_although_one_searxng_engine_is_suspended(run):
    def answer(kind, body):
        results = [] if body["q"].startswith("none") else [{"url": "https://a.example/"}]
        return {"results": results, "unresponsive_engines": [["bing", "Suspended: CAPTCHA"]]}

    with mock(answer) as (url, _):
        read = run(["none 1", "tea", "none 2", "oak"], table("searxng", url))
    assert Counter(row["status"] for row in read("queries")) == {"ok": 2, "empty": 2}


@pytest.mark.parametrize("reader", ["jina", "firecrawl"])
def test_a_page_that_a_reader_refuses_fails_alone_and_firecrawl_is_not_crowded(run, reader):
    text, busy, most = "This sentence is part of an article about trees. " * 20, [], []

    def answer(kind, body):
        busy.append(body)
        most.append(len(busy))
        time.sleep(0.02)
        busy.pop()
        if "/0" in body["url"]:
            return 403, {"code": 403, "status": 40301, "message": "This URL has failed too often"}, {}
        return {"success": True, "data": {"content": text, "markdown": text}}

    with mock(answer) as (url, seen):
        chain = {reader: {"base_url": f"{url}/{reader}", **FAST}}
        urls = [f"https://a.example/{n}/.x" for n in range(10)]
        read = run(urls, chain, readers=[reader], searching=False, code=3)
    assert Counter(page["status"] for page in read("pages")) == {"ok": 9, "failed": 1}
    if reader == "firecrawl":
        assert max(most) <= 2 and all(sent(each)["timeout"] < 30_000 for each in seen)
