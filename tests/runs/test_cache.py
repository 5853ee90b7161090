import math
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import trio
from support.command import querymill
from support.folders import row

from querymill.stages.cache import stage
from querymill.stages.cache.settings import DAY, HOUR, MINUTE, CacheSettings, Freshness, Rule
from querymill.stages.cache.stage import Cache
from querymill.stages.cache.store import CacheStore, Entry
from querymill.stages.identity import search_key
from querymill.stages.records import Failure, Options


def test_a_second_run_of_the_same_list_sends_nothing(job, provider, tmp_path):
    job.provider(provider.url).queries(["oak", "elm", "Oak"]).run()
    hits = job.sql("SELECT * FROM {results} ORDER BY ALL")
    job.out = tmp_path / "second"
    assert job.run("--dry-run").json["cached"] == 2
    summary = job.run().json
    assert (summary["requests"], summary["cost_usd"], summary["cache_hit_rate"]) == (0, 0, 1)
    assert summary["saved_usd"] == pytest.approx(0.03)
    assert job.sql("SELECT * FROM {results} ORDER BY ALL") == hits
    assert querymill("cache", "stats", "--json").json.items() >= {"entries": 2, "hit_rate": 0.5}.items()
    assert "Removed 2" in querymill("cache", "clear").out
    assert job.run().json["requests"] == 0  # resuming does not depend on the cache


def test_the_key_holds_options_and_credential_but_not_the_tables_name(job, provider, tmp_path, monkeypatch):
    def requests(*flags):
        job.out = tmp_path / os.urandom(4).hex()
        return job.run(*flags).json["requests"]

    job.provider(provider.url).queries(1)
    assert (requests(), requests("-n", "3"), requests("--no-cache")) == (1, 1, 1)
    job.config.write_text(job.config.read_text().replace("providers.main", "providers.renamed"))
    assert requests() == 0
    assert job.sql("SELECT provider FROM {queries}") == [("renamed",)]
    monkeypatch.setenv("TEST_KEY", "another-key")
    assert requests() == 1


@pytest.mark.parametrize(
    ("query", "ttl"),
    [
        ("weather today", 10 * MINUTE),
        ("Latest python release", 10 * MINUTE),
        ("history of the gold price", 10 * MINUTE),
        ("$tsla", 10 * MINUTE),
        ("AAPL", 10 * MINUTE),
        ("acme inc ceo", 12 * HOUR),
        ("trio documentation", 3 * DAY),
        ("history of knowledge", 30 * DAY),
        ("snowy owls", DAY),
        ("my own rule today", 5),
    ],
)
def test_ttl_follows_volatility(query, ttl):
    assert Freshness(CacheSettings(rules=(Rule("OWN rule", 5),))).ttl(query) == ttl


def test_entries_expire_and_failures_are_never_kept(tmp_path):
    clock = [0]
    outcomes = [
        row("1", "news today", "a.org/"),
        row("2", "oak", "a.org/"),
        row("3", "elm", Failure("server", "")),
    ]
    for outcome in outcomes:
        outcome.query.key = search_key(outcome.query.text, Options())
    with closing(CacheStore(tmp_path / "cache", math.inf)) as store:
        cache = Cache(store, CacheSettings(), {"a": ["scope"]}, "empty", print, lambda: clock[0])
        cache.put(outcomes)
        fresh = []
        for clock[0] in (599, 601, DAY + 1):
            fresh.append(
                [answer.sent_query for answer in cache.look_up([o.query for o in outcomes]).values()]
            )
    assert fresh == [["news today", "oak"], ["oak"], []]


def test_the_size_is_bounded_with_several_writers(tmp_path):
    def write(writer):
        with closing(CacheStore(tmp_path / "cache", 2**20)) as store:
            for batch in range(15):
                entries = {
                    b"%d %d %d" % (writer, batch, n): Entry(0, 10, os.urandom(3000)) for n in range(40)
                }
                store.put(entries, 1, 0, 0)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(write, range(3)))
    with closing(CacheStore(tmp_path / "cache", 2**20)) as store:
        assert store.days() == {0: (45, 0)}
        assert 200 < store.counts(0)[0] < 350
        assert not store.get([b"0 0 0", b"1 0 0", b"2 0 0"], 0)
    assert (tmp_path / "cache").stat().st_size <= 1.05 * 2**20


def keyed(*outcomes):
    for outcome in outcomes:
        outcome.query.key = search_key(outcome.query.text, Options())
    return list(outcomes), [outcome.query for outcome in outcomes]


def test_max_age_and_skip_empty_narrow_what_is_read_but_not_what_is_kept(tmp_path):
    def cache(now, skip_empty=False, **settings):
        return Cache(
            store, CacheSettings(**settings), {"a": ["s"]}, "e", print, lambda: now, skip_empty=skip_empty
        )

    async def fill():
        (strict := cache(100, max_age=0)).put(outcomes)
        with trio.move_on_after(0):
            await strict.write_behind()

    outcomes, queries = keyed(row("1", "oak", "a.org/"), row("2", "elm", ""))
    with closing(CacheStore(tmp_path / "cache", math.inf)) as store:
        trio.run(fill)
        later = 100 + 2 * HOUR
        readers = [cache(later, max_age="6h"), cache(later, max_age=3600), cache(later, skip_empty=True)]
        assert [(len(each.holds(queries)), len(each.look_up(queries))) for each in readers] == [
            (2, 2),
            (0, 0),
            (1, 1),
        ]
        assert {answer.fetched_at for answer in readers[0].look_up(queries).values()} == {100}


@pytest.mark.parametrize("age", ["soon", "6 parsecs", "-1h", -1, math.nan])
def test_what_is_no_age_is_refused(age):
    with pytest.raises(ValueError, match="max_age"):
        CacheSettings(max_age=age)


def test_large_answers_fill_the_cache_to_its_limit(tmp_path):
    with closing(CacheStore(tmp_path / "cache", 10e6)) as store:
        for batch in range(4):
            store.put({b"%d %d" % (batch, n): Entry(0, 10, bytes(200_000)) for n in range(30)}, 0, 0, 0)
        assert 45 <= store.counts(0)[0] <= 50


def test_large_answers_are_written_and_read_a_few_at_a_time(tmp_path, monkeypatch):
    async def recall():
        (to_cache, inbox), (outbox, _) = trio.open_memory_channel(1), trio.open_memory_channel(1)
        with to_cache:
            to_cache.send_nowait(queries)
        await cache.run(inbox, outbox, lambda found: groups.append(len(found)))

    monkeypatch.setattr(stage, "READ_BYTES", 30_000)
    monkeypatch.setattr(stage, "MOST_UNWRITTEN_BYTES", 50_000)
    outcomes, queries = keyed(*(row(str(n), f"{n} {'x' * 10_000}", "a.org/") for n in range(21)))
    with closing(CacheStore(tmp_path / "cache", math.inf)) as store:
        (cache := Cache(store, CacheSettings(), {"a": ["s"]}, "e", print)).put(outcomes)
        assert store.counts(0)[0] == 20
        groups = []
        trio.run(recall)
    assert groups == [3] * 7


@pytest.mark.parametrize("harm", ["header", "pages", "text", "old entry"])
def test_a_damaged_cache_costs_only_its_answers(job, provider, home, tmp_path, harm):
    job.provider(provider.url).queries(3).run()
    data = (path := home / "cache.sqlite").read_bytes()
    if harm == "old entry":
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("UPDATE entries SET body = x'c1', crc = NULL WHERE id = 1")
    elif harm == "text":
        path.write_bytes(data.replace(b"query 1", b"query 9"))
    else:
        path.write_bytes(data[: 0 if harm == "header" else 32768].ljust(len(data), b"x"))
    job.out = tmp_path / "second"
    ran = job.run()
    assert (ran.code, ran.json["requests"]) == (0, 3 if harm in ("header", "pages") else 1)
    assert "damaged" in ran.err
    job.out = tmp_path / "third"
    assert job.run("--dry-run").json["cached"] == 3
