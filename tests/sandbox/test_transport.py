import httpx
import msgspec
import pytest
import trio

from querymill.sandbox.settings import ORIGIN, SandboxSettings
from querymill.sandbox.transport import SandboxTransport


def connect(**settings):
    transport = SandboxTransport(SandboxSettings(**{"latency": 0, "jitter": 0} | settings), epoch=1.8e9)
    return transport, httpx.AsyncClient(transport=transport, base_url=ORIGIN)


async def search(client, query="parse json", **body):
    return await client.post("/search", json={"query": query, **body})


async def hits(client, query="parse json", **body):
    return (await search(client, query, **body)).raise_for_status().json()["results"]


async def test_search_is_real_and_ranked(autojump_clock):
    _, client = connect(price=0.007)
    reply = await search(client, "How do I copy a directory tree?", contents={"highlights": True})
    top = reply.json()["results"][:3]
    assert f"{ORIGIN}/docs/shutil.copytree" in [hit["url"] for hit in top]
    assert all(hit["highlights"][0] and hit["id"] == hit["url"] and "text" not in hit for hit in top)
    assert reply.json()["costDollars"] == {"total": 0.007}
    assert reply.headers["x-simulated"] == "true"


async def test_long_questions_find_hits_and_search_syntax_is_only_text(autojump_clock):
    _, client = connect()
    question = "If my aunt's first name is that of the 15th first lady's mother, what is her name? " * 20
    assert len(await hits(client, question, numResults=8)) == 8
    assert await hits(client, 'sort" AND (NEAR* name:^list')
    assert await hits(client, "zzyzx") == await hits(client, "?! 🙂") == []


async def test_contents_are_sent_only_when_asked_for(autojump_clock):
    _, client = connect()
    assert not {"text", "highlights"} & (await hits(client))[0].keys()
    assert len((await hits(client, contents={"text": {"maxCharacters": 50}}))[0]["text"]) == 50


async def test_domain_and_date_filters(autojump_clock):
    _, client = connect()
    assert await hits(client, includeDomains=["example.org"]) == []
    assert await hits(client, excludeDomains=["sandbox.invalid"]) == []
    assert await hits(client, includeDomains=["sandbox.invalid"]) == await hits(client)
    dated = await hits(
        client, "file", startPublishedDate="2022-01-01T00:00:00Z", endPublishedDate="2022-12-31"
    )
    assert [hit["publishedDate"][:4] for hit in dated] == ["2022"] * 10


@pytest.mark.parametrize("canned", [False, True])
async def test_pages_are_served_outside_the_limit(autojump_clock, canned):
    transport, client = connect(rate="1/h", canned=canned, page_price=0.001)
    found = await hits(client)
    for hit in found:
        page = (await client.get(hit["url"])).raise_for_status()
        assert f"<title>{hit['title']}</title>" in page.text
        assert len(page.text) > 1000
    assert (await client.get("/robots.txt")).text.startswith("User-agent: *")
    assert (await client.get("/docs/nothing")).status_code == 404
    read = (await client.post("/contents", json={"urls": ["http://a.example/", found[0]["url"]]})).json()
    assert [status["status"] for status in read["statuses"]] == ["error", "success"]
    assert [page["id"] for page in read["results"] if page["text"]] == [found[0]["url"]]
    assert read["costDollars"] == {"total": 0.001}
    assert (transport.stats.pages, transport.stats.throttled) == (11, 0)


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b'{"query": " "}',
        b'{"query": "\xff"}',
        b'{"query": "a", "numResults": 101}',
        b'{"query": "a", "startPublishedDate": "soon"}',
        pytest.param(b'{"query": "a", "x": ' + b"[" * 100_000, id="nested"),
    ],
)
async def test_a_bad_body_is_a_400_and_is_not_billed(autojump_clock, body):
    transport, client = connect(canned=True)
    reply = await client.post("/search", content=body)
    assert (reply.status_code, reply.json()["tag"]) == (400, "INVALID_REQUEST_BODY")
    assert transport.stats.billed == 0


async def test_key_then_quota(autojump_clock):
    transport, client = connect(key="open", quota=2, canned=True)
    for headers in [
        {},
        {"x-api-key": "shut"},
        {"x-api-key": "open"},
        *[{"authorization": "Bearer open"}] * 2,
    ]:
        await client.post("/search", json={"query": "a"}, headers=headers)
    assert [seen.status for seen in transport.log] == [401, 401, 200, 200, 402]
    assert transport.stats.queries == {"a": 2}


async def test_the_log_shows_arrivals_and_the_limit_can_change(autojump_clock):
    transport, client = connect(rate="1/min", latency=1, canned=True)
    await search(client, "a")
    assert set((await search(client, "b")).headers) == {"content-type", "content-length", "x-simulated"}
    transport.change(rate="unlimited")
    await search(client, "c")
    assert transport.log == [(0, "a", 200), (1, "b", 429), (2, "c", 200)]


async def test_concurrency_limit(autojump_clock):
    transport, client = connect(concurrency=3, latency=1, canned=True)
    for _ in range(2):
        async with trio.open_nursery() as nursery:
            for _ in range(5):
                nursery.start_soon(search, client)
    assert [seen.status for seen in transport.log] == [200, 200, 200, 429, 429] * 2
    assert transport.stats.max_in_flight == 3


@pytest.mark.parametrize(
    ("dialect", "expected"),
    [
        ("retry-after", {}),
        ("ietf-6", {"ratelimit-limit": "2", "ratelimit-remaining": "0", "ratelimit-reset": "50"}),
        ("ietf-7", {"ratelimit-policy": "2;w=60", "ratelimit": "limit=2, remaining=0, reset=50"}),
        ("ietf-8", {"ratelimit-policy": '"search";q=2;w=60', "ratelimit": '"search";r=0;t=50'}),
        ("ietf-12", {"ratelimit-policy": "search;q=2;w=60", "ratelimit": "search;a=0;w=50"}),
        ("x-ratelimit", {"x-ratelimit-reset": "1800000060", "date": "Fri, 15 Jan 2027 08:00:10 GMT"}),
        ("x-ratelimit-relative", {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "50"}),
    ],
)
async def test_header_dialects(autojump_clock, dialect, expected):
    _, client = connect(rate="2/min", enforcer="fixed-window", headers=dialect, canned=True)
    await trio.sleep(10.5)
    _, last, refused = [await search(client) for _ in range(3)]
    assert expected.items() <= dict(last.headers).items()
    assert "retry-after" not in last.headers
    assert (expected | {"retry-after": "50"}).items() <= dict(refused.headers).items()


async def test_faults_follow_their_rates_and_the_seed(autojump_clock):
    async def outcomes(seed):
        shares = {f"{name}_rate": 0.15 for name in ("error", "overload", "drop", "hang", "garble")}
        transport, client = connect(rate="unlimited", canned=True, seed=seed, **shares)
        seen = []
        for _ in range(200):
            try:
                reply = await search(client)
                reply.json()
                seen.append(reply.status_code)
            except (httpx.HTTPError, ValueError) as error:
                seen.append(type(error).__name__)
        assert transport.stats.billed == sum(map(seen.count, (200, "ReadTimeout", "JSONDecodeError")))
        return seen

    seen = await outcomes(1)
    for kind in (500, 503, "RemoteProtocolError", "ReadTimeout", "JSONDecodeError"):
        assert 15 <= seen.count(kind) <= 45
    assert seen == await outcomes(1) != await outcomes(2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rate": "auto"}, '"auto" is not a rate'),
        ({"rat": "1/s"}, "unknown field `rat`"),
        ({"latency": float("nan")}, "latency"),
        ({"error_rate": 0.6, "drop_rate": 0.6}, "more than 1"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(msgspec.ValidationError, match=message):
        msgspec.convert(settings, SandboxSettings)


async def test_less_than_one_request_a_window_stretches_the_window(autojump_clock):
    transport, client = connect(rate="0.5/s", enforcer="sliding-log", latency=1, canned=True)
    for _ in range(4):
        await search(client)
    assert [seen.status for seen in transport.log] == [200, 429, 200, 429]
