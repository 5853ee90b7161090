"""OpenAlex, Crossref and Semantic Scholar. What they share with the others is in the contract test."""

import json
from datetime import UTC, date, datetime

import httpx
import pytest
import trio
from support.chains import mock
from support.virtual import Providers, settings
from support.wires import BASE_URL, WIRES, adapter, read, search, sent

import querymill
from querymill.stages.records import Options
from querymill.stages.validate import validate

DOI = "10.5555/oak.17"
PAPERS = {
    "openalex": {
        "id": "https://openalex.org/W17",
        "doi": f"https://doi.org/{DOI}",
        "title": "Growth of <i>Quercus</i>: R&amp;D",
        "publication_year": 2019,
        "publication_date": "2019-03-02",
        "authorships": [{"author": {"display_name": "Ann Ash"}}, {"author": {"display_name": "Elm Group"}}],
        "primary_location": {"source": {"display_name": "Trees"}},
        "abstract_inverted_index": {"grow.": [1, 3], "Oaks": [0], "Elms": [2]},
    },
    "crossref": {
        "URL": f"https://doi.org/{DOI}",
        "DOI": DOI.upper(),
        "title": ["Growth of\n   <i>Quercus</i>"],
        "subtitle": ["R&amp;D"],
        "issued": {"date-parts": [[2019, 3, 2]]},
        "author": [{"given": "Ann", "family": "Ash"}, {"name": "Elm Group"}],
        "container-title": ["Trees"],
        "abstract": "<jats:p>Oaks grow.</jats:p><jats:p>Elms grow.</jats:p>",
    },
    "semanticscholar": {
        "paperId": "17",
        "externalIds": {"DOI": DOI.upper()},
        "title": "Growth of Quercus: R&D",
        "year": 2019,
        "publicationDate": "2019-03-02",
        "authors": [{"name": "Ann Ash"}, {"name": "Elm Group"}],
        "venue": "Trees",
        "abstract": "Oaks grow. Elms grow.",
    },
}
every_kind = pytest.mark.parametrize("kind", PAPERS)


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    for kind in PAPERS:
        for name in adapter(kind).profile.key_envs:
            monkeypatch.delenv(name, raising=False)


def reply_of(kind, *papers):
    return {"message": {"items": list(papers)}} if kind == "crossref" else WIRES[kind].reply(list(papers))


def asks(kind, text="q", params=None, **options):
    return sent(adapter(kind, params=params or {}).request([search(text, **options)], None))


@every_kind
def test_a_paper_is_stored_alike_from_each_with_no_key(run, kind):
    with mock(lambda *_: reply_of(kind, PAPERS[kind]) | {"meta": {"cost_usd": 0.001}}) as (url, seen):
        table = run(["Growth of oaks"], {kind: {"base_url": f"{url}/{kind}"}})
    (hit,) = table("results")
    assert (hit["title"], hit["snippet"]) == ("Growth of Quercus: R&D", "Oaks grow. Elms grow.")
    assert hit["published_at"] == datetime(2019, 3, 2, tzinfo=UTC)
    extra = {"doi": DOI, "year": 2019, "authors": ["Ann Ash", "Elm Group"], "venue": "Trees"}
    assert json.loads(hit["extra"]) == extra
    assert table("attempts")[0]["cost_usd"] == (0.001 if kind == "openalex" else 0)
    assert "authorization" not in seen[0].headers


@pytest.mark.parametrize(
    ("kind", "paper", "url", "year"),
    [
        ("openalex", {"id": "https://openalex.org/W1", "doi": None}, "https://openalex.org/W1", None),
        (
            "crossref",
            {"URL": "https://doi.org/1", "issued": {"date-parts": [[None]]}},
            "https://doi.org/1",
            None,
        ),
        (
            "crossref",
            {"URL": "https://doi.org/1", "issued": {"date-parts": [[1905]]}},
            "https://doi.org/1",
            1905,
        ),
        (
            "semanticscholar",
            {"paperId": "1", "externalIds": None},
            "https://www.semanticscholar.org/paper/1",
            None,
        ),
    ],
)
def test_a_bare_record_is_still_a_hit(kind, paper, url, year):
    (hit,), _ = validate(read(kind, reply_of(kind, paper)).hits, Options())
    assert (hit.url, hit.published_at) == (url, None)
    assert json.loads(hit.extra) == {"doi": None, "year": year, "authors": [], "venue": None}


@pytest.mark.parametrize(
    ("typed", "asked"),
    [
        ("Why do oaks grow?", "Why do oaks grow"),
        ("A* search | a survey !important, really!", "A search a survey important, really!"),
        ('"oak growth" AND (elm OR ash)', '"oak growth" AND (elm OR ash)'),
        ('12" pipes 1) and ~3 more', "12 pipes 1 and 3 more"),
        ("TO BE OR NOT TO BE", "TO BE or not TO BE"),
    ],
)
def test_ordinary_text_is_not_syntax_to_openalex(typed, asked):
    assert asks("openalex", typed)["search"] == asked


def test_openalex_is_not_sent_a_search_that_would_match_everything():
    assert "no words" in adapter("openalex").refuse(search("?*"))


def test_dates_join_the_user_s_own_filter():
    days = {"start_date": date(2020, 1, 2), "end_date": date(2021, 3, 4)}
    assert [
        asks(kind, params={"filter": "type:a"}, **days)["filter"] for kind in ("openalex", "crossref")
    ] == [
        "type:a,from_publication_date:2020-01-02,to_publication_date:2021-03-04",
        "type:a,from-pub-date:2020-01-02,until-pub-date:2021-03-04",
    ]
    assert asks("semanticscholar", end_date=days["end_date"])["publicationDateOrYear"] == ":2021-03-04"


@pytest.mark.parametrize("key", [{}, {"api_key_env": "TEST_KEY"}])
def test_the_cost_that_openalex_states_is_counted_with_or_without_a_key(key):
    body = reply_of("openalex") | {"meta": {"cost_usd": 0.002}}
    assert read("openalex", body, **key).cost_usd == 0.002
    assert adapter("openalex", **key).price(search()) == 0.001


def test_a_spent_openalex_budget_leaves_the_rest_pending_at_once(run):
    spent = {"error": "Rate limit exceeded", "message": "Insufficient budget.", "retryAfter": 14314}
    headers = {"retry-after": "14314", "x-ratelimit-limit": "1000", "x-ratelimit-remaining": "0"}

    def answer(kind, body):
        return (429, spent, headers) if len(seen) > 3 else reply_of(kind, PAPERS[kind])

    with mock(answer) as (url, seen):
        chain = {"openalex": {"base_url": f"{url}/openalex", "concurrency": 1}}
        table = run([f"oak {n}" for n in range(30)], chain, code=4)
    assert (len(seen), len(table("queries")), table("errors")) == (4, 3, [])
    assert "Insufficient budget" in run.last.err


def test_a_429_of_openalex_that_no_wait_cures_is_the_set_up_s():
    assert read("openalex", {"error": "Plan upgrade required", "message": "No"}, 429).kind == "misconfigured"
    assert read("openalex", {"error": "Rate limit exceeded", "retryAfter": 2}, 429).retry_after == 2


def test_a_contact_selects_the_polite_pool_of_crossref():
    public, polite = adapter("crossref"), adapter("crossref", contact="me@a.example")
    assert [(each.profile.lowest_rate, each.profile.concurrency) for each in (public, polite)] == [
        ("1/s", 1),
        ("3/s", 3),
    ]
    request = polite.request([search()], None)
    assert sent(request)["mailto"] == "me@a.example" and "(me@a.example)" in request.headers["user-agent"]
    assert "mailto" not in asks("crossref")
    blocked = read("crossref", b"Blocked", 403)
    assert blocked.kind == "misconfigured" and "`contact`" in blocked.message


@pytest.mark.parametrize(("stated", "per_second"), [({}, 3), ({"x-rate-limit-limit": "8"}, 8)])
async def test_crossref_is_asked_as_fast_as_it_says_or_has_published(autojump_clock, stated, per_second):
    times = []

    def answer(request):
        times.append(trio.current_time())
        return httpx.Response(200, json=reply_of("crossref", PAPERS["crossref"]), headers=stated)

    table = {"kind": "crossref", "base_url": BASE_URL, "contact": "me@a.example"}
    config = settings(Providers(), a={}) | {"providers": {"a": table}}
    async with (
        querymill.Client(config=config, transport=httpx.MockTransport(answer)) as client,
        trio.open_nursery() as nursery,
    ):
        for n in range(100):
            nursery.start_soon(client.search, f"oak {n}")
    assert max(sum(start <= each < start + 1 for each in times) for start in times) <= per_second
    assert len(times) / (times[-1] - times[0]) > 0.85 * per_second


def test_what_fails_crossref_s_validation_is_the_set_up():
    body = {
        "message-type": "validation-failure",
        "message": [{"type": "filter-not-available", "message": "No"}],
    }
    assert read("crossref", body, 400).kind == "misconfigured"


def test_semantic_scholar_matches_one_title_or_none():
    request = adapter("semanticscholar").request([search("Self-sown oaks", type="match")], None)
    assert "/paper/search/match?" in request.url and sent(request)["query"] == "Self sown oaks"
    assert read("semanticscholar", {"error": "Title match not found"}, 404).hits == []
    assert read("semanticscholar", b"Not found", 404).kind == "rejected"
