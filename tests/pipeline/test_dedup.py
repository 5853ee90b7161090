import pytest
import trio
from support.virtual import Providers, error, hits, mill, numbered

from querymill.stages.batch import collect
from querymill.stages.identity import search_key
from querymill.stages.records import Options, Query


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("What is Rust?", "what  is\trust"),
        ("cafe\u0301", "CAFÉ"),
        ("ｐｙｔｈｏｎ", "python"),  # noqa: RUF001
        ("Paris, France.", "paris france"),
        ("¿qué hora es?", "qué hora es"),
        ("quelle heure ?", "quelle heure"),
        ("“a phrase”", '"a phrase"'),
        ("Site:Video.Example/watch?v=Ab Talk", "site:video.example/watch?v=Ab talk"),
        ("TCP/IP in Node.JS?", "tcp/ip in node.js"),
        ("learn C++!", "learn c++"),
        ("https://A.org:443/x?utm_source=y", "https://a.org/x"),
    ],
)
def test_the_same_search(one, other):
    assert search_key(one, Options()) == search_key(other, Options())


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("C++", "C"),
        ("C#", "C"),
        (".NET", "NET"),
        ("python 3.11", "python 311"),
        ("python 3.11", "python 3 11"),
        ('"a phrase"', "a phrase"),
        ("jaguar -car", "jaguar car"),
        ("site:a.org x", "site a.org x"),
        ("tea OR coffee", "tea or coffee"),
        ("10²", "102"),
        ("5!", "5"),
        ("js ?? operator", "js operator"),
        ("?", "!"),
        ("site:video.example/watch?v=Ab", "site:video.example/watch?v=aB"),
        ('who links to "https://localhost:8080/Ab"?', 'who links to "https://localhost:8080/ab"?'),
        ("café short.example/Xy", "café short.example/xy"),
        ("video.example?v=Ab", "video.example?v=ab"),
        ("inurl:Ab", "inurl:ab"),
        ("GET /api/Users", "GET /api/users"),
        ("https://a.org/X", "https://a.org/x"),
    ],
)
def test_different_searches(one, other):
    assert search_key(one, Options()) != search_key(other, Options())


def test_options_are_part_of_the_key():
    assert search_key("oak", Options()) != search_key("oak", Options(country="DE"))


async def test_duplicates_are_sent_once_and_each_gets_its_hits(autojump_clock):
    providers = Providers(latency=1)
    rows = ["  Oak Floor? ", "oak floor", *numbered(40), "OAK FLOOR"]
    results = await mill(rows, providers, ahead=4)  # the last comes long after the first has finished
    oaks = [result for result in results if "oak" in result.query.lower()]
    assert [query for query in providers.queries() if "oak" in query.lower()] == ["Oak Floor?"]
    assert [(each.source, each.cost_usd) for each in oaks] == [
        ("provider", 0.007),
        ("duplicate", 0),
        ("duplicate", 0),
    ]
    assert oaks[0].hits == oaks[1].hits == oaks[2].hits != []


async def test_a_failure_is_not_bought_again_for_its_duplicates(autojump_clock):
    providers = Providers(a=lambda query: error(400) if query == "bad" else hits(query))
    results = await mill(["bad", *numbered(20), "Bad"], providers, ahead=2)
    assert [result.error_kind for result in results if result.status == "failed"] == ["rejected"] * 2
    assert len(providers.calls) == 21


async def test_columns_stay_with_their_rows_when_replies_arrive_out_of_order(autojump_clock):
    async def answer(query):
        await trio.sleep(100 - int(query.split()[1]) * 3 % 97)
        return hits(query)

    rows = [{"id": f"0{n}", "query": f"query {n}", "note": n} for n in range(50)]
    results = await mill(rows, Providers(a=answer), retry={"timeout": 200})
    assert [result.id for result in results] != [row["id"] for row in rows]
    assert {(r.id, r.hits[0].title, r.extra["note"]) for r in results} == {
        tuple(row.values()) for row in rows
    }


async def test_a_window_closes_by_size_time_or_urgency(autojump_clock):
    feed, inbox = trio.open_memory_channel(100)
    outbox, windows = trio.open_memory_channel(100)

    async def closed_after(*priorities):
        started = trio.current_time()
        for priority in priorities:
            feed.send_nowait([Query("", "q", Options(), priority=priority)])
        return len(await windows.receive()), trio.current_time() - started

    async with trio.open_nursery() as nursery:
        nursery.start_soon(collect, inbox, outbox, 3, 5)
        assert await closed_after("normal", "normal", "normal") == (3, 0)
        assert await closed_after("normal", "bulk") == (2, 5)
        assert await closed_after("normal", "interactive") == (2, 0)
        feed.close()
