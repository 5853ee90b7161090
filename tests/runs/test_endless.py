"""What an endless stream remembers."""

import trio

from querymill.runs.ids import StreamIds
from querymill.runs.memory import RecentAnswers
from querymill.stages.cache.settings import CacheSettings
from querymill.stages.dedup import Finished
from querymill.stages.records import Answer, Failure, Options, Row


def answered(text, padding=0):
    return Finished(text, "id", "a", Answer("a", text, [], ["x" * padding]), None)


def pages(scratch):
    return scratch.db.execute("PRAGMA page_count").fetchone()[0]


async def test_failures_and_answers_expire(tmp_path, autojump_clock):
    keys = ["broken", "gold price today", "history of rome"]
    with RecentAnswers(tmp_path / "answers", CacheSettings()) as memory:
        memory.remember(
            [Finished("broken", "id", "a", None, Failure("server", "")), *map(answered, keys[1:])]
        )
        for gone, time in enumerate([59, 61, 601, 3601]):
            await trio.sleep_until(time)
            assert sorted(await memory.recall(keys)) == keys[gone:]


async def test_past_its_size_the_oldest_answers_go(tmp_path):
    with RecentAnswers(tmp_path / "answers", CacheSettings(max_mb=1)) as memory:
        memory.remember([answered(f"query {n}", 8000) for n in range(1000)])
        assert list(await memory.recall(["query 0", "query 999"])) == ["query 999"]
        assert pages(memory) * 4096 < 1.3 * 2**20


def test_ids_stay_distinct_and_what_is_kept_of_them_stays_level():
    ids = StreamIds(Options(), "normal", most=1000)
    batches = [[Row("same"), *(Row(f"{batch} {n}") for n in range(499))] for batch in range(20)]
    queries = [query for batch in batches for query in ids.identify(batch)]
    assert len({query.query_id for query in queries}) == 10_000
    assert len({query.key for query in queries if query.text == "same"}) == 1
    assert len(ids.seen) <= 1000
