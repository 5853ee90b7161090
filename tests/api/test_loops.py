"""What holds under both asyncio and trio. anyio runs each test on either, in real time."""

import asyncio
import functools
import json
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import anyio
import httpx
import pytest
from support.sandbox import sandbox
from support.virtual import hits, numbered

import querymill

EXA = {"kind": "exa", "base_url": "http://a", "api_key_env": "TEST_KEY", "rate": "1000/s"}
CONFIG = {"state": "memory", "cache": {"enabled": False}, "providers": {"a": EXA}}


def on_both_loops(test):
    @pytest.mark.parametrize("loop", ["asyncio", "trio"])
    @functools.wraps(test, assigned=["__name__"])
    def run(loop, **fixtures):
        async def bounded():
            with anyio.fail_after(60):
                await test(loop=loop, **fixtures)

        anyio.run(bounded, backend=loop)

    return run


class Provider(httpx.AsyncBaseTransport):
    """It works only on the thread that made it, and never answers "hang"."""

    def __init__(self):
        self.thread, self.queries = threading.current_thread(), []
        self.hanging, self.released = anyio.Event(), anyio.Event()

    async def handle_async_request(self, request):
        assert threading.current_thread() is self.thread
        self.queries.append(query := json.loads(request.content)["query"])
        if query == "hang":
            self.hanging.set()
            try:
                await anyio.sleep_forever()
            finally:
                self.released.set()
        await anyio.sleep(0.001)
        return hits(query)


@pytest.fixture(scope="module")
def served():
    with sandbox(canned=True, latency=0.05) as served:
        yield served


@pytest.fixture
def config(served):
    table = {"base_url": served.url, "rate": "100/s", "concurrency": 4}
    return {"cache": {"enabled": False}, "providers": {"sandbox": table}}


@pytest.fixture
def from_sqlite():
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE TABLE list AS SELECT value FROM json_each(?)", [json.dumps(["oak", "elm"] * 150)])

        def queries():
            for (query,) in db.execute("SELECT * FROM list"):
                yield query

        yield queries()


@on_both_loops
async def test_the_source_the_callback_and_the_transport_run_on_the_callers_loop(loop):
    provider = Provider()

    async def source():
        for query in ("oak", "secret", "elm"):
            await anyio.sleep(0)
            assert threading.current_thread() is provider.thread
            yield query

    async def approve(action):
        await anyio.sleep(0)
        assert threading.current_thread() is provider.thread
        return action.target != "secret"

    async with querymill.stream(source(), config=CONFIG, transport=provider, approve=approve) as results:
        found = {each.query: each.status async for each in results}
    assert found == {"oak": "ok", "secret": "failed", "elm": "ok"}
    async with querymill.Client(config=CONFIG, transport=provider, approve=approve) as client:
        assert (await client.search("ash")).hits[0].title == "ash"
        with pytest.raises(querymill.Refused):
            await client.search("secret")
        with pytest.raises(querymill.DeadlineExceeded):
            await client.search("hang", deadline=0.01)


@on_both_loops
async def test_a_bad_item_of_an_async_source_fails_alone(loop):
    bad = ["", None, {}, {"query": ""}, {"id": "7", "query": " "}, ["a"], "x" * 10_001, {"a": 1, "b": 2}]

    async def source():
        for item in [*bad, "oak", {"query": "elm", "id": "e"}]:
            yield item

    async with querymill.stream(source(), config=CONFIG, transport=Provider()) as results:
        found = [each async for each in results]
    assert [each.error_kind for each in found].count("bad_input") == len(bad)
    assert {(each.query, each.id) for each in found if each.hits} == {("oak", None), ("elm", "e")}


@on_both_loops
async def test_a_source_that_raises_loses_no_earlier_row(loop):
    mine, found = ExceptionGroup("mine", [OSError(1), OSError(2)]), []

    async def source():
        yield "oak"
        raise mine

    with pytest.raises(ExceptionGroup) as raised:
        async with querymill.stream(source(), config=CONFIG, transport=Provider()) as results:
            async for result in results:
                found.append(result.status)
    assert raised.value is mine and found == ["ok"]


@on_both_loops
async def test_the_callers_errors_leave_the_block_untouched(loop):
    for mine in (ExceptionGroup("two", [OSError(1), OSError(2)]), ExceptionGroup("one", [KeyError()])):
        arguments = {"config": CONFIG, "transport": Provider()}
        for block in (querymill.Client(**arguments), querymill.stream(["oak"], **arguments)):
            with pytest.raises(ExceptionGroup) as raised:
                async with block:
                    raise mine
            assert raised.value is mine


@on_both_loops
async def test_a_broken_pipeline_is_raised_to_whoever_waits(loop):
    broken = httpx.MockTransport(lambda request: sys.modules["no such module"])
    with pytest.raises(KeyError, match="no such module"):
        async with querymill.Client(config=CONFIG, transport=broken) as client:
            await client.search("oak")


@on_both_loops
async def test_cancelling_a_stream_ends_its_requests_and_its_source(loop):
    provider, closed = Provider(), anyio.Event()

    async def source():
        try:
            yield "hang"
            await anyio.sleep_forever()
        finally:
            closed.set()

    with anyio.CancelScope() as scope:
        async with querymill.stream(source(), config=CONFIG, transport=provider) as results:
            await provider.hanging.wait()
            scope.cancel()
            await anext(results)
    assert scope.cancelled_caught
    await provider.released.wait()
    await closed.wait()


@on_both_loops
async def test_a_reader_that_stops_stops_the_spending(loop):
    provider = Provider()
    async with querymill.stream(numbered(1000), config=CONFIG, transport=provider, ahead=5) as results:
        await anext(results)
        await anyio.sleep(0.2)
    await anyio.sleep(0.05)
    assert len(provider.queries) <= 6


@on_both_loops
async def test_a_generator_that_waits_does_not_block_the_loop(loop):
    answered = threading.Event()

    def source():
        with closing(sqlite3.connect(":memory:")) as own:  # so it must stay on the thread where it began
            yield "oak"
            assert answered.wait(30)
            yield from own.execute("SELECT 'elm'").fetchone()

    async with querymill.stream(source(), config=CONFIG, transport=Provider()) as results:
        assert (await anext(results)).query == "oak"
        answered.set()
        assert [each.query async for each in results] == ["elm"]


def test_run_reads_a_sqlite_cursor(tmp_path, config, from_sqlite):
    assert querymill.run(from_sqlite, tmp_path / "out", config=config).summary.queries_succeeded == 300


@on_both_loops
async def test_arun_explains_a_list_that_is_bound_to_its_thread(loop, tmp_path, config, from_sqlite):
    with pytest.raises(querymill.InputError, match=r"Pass list\(.* an async generator"):
        await querymill.arun(from_sqlite, tmp_path / "out", config=config)


@on_both_loops
async def test_stream_says_so_too(loop, from_sqlite):
    with pytest.raises(querymill.InputError, match=r"Pass list\(.* an async generator"):
        async with querymill.stream(from_sqlite, config=CONFIG, transport=Provider()) as results:
            await anext(results)


@on_both_loops
async def test_such_a_list_is_read_through_an_async_generator(loop, from_sqlite):
    async def wrapped():
        for query in from_sqlite:
            yield query

    async with querymill.stream(wrapped(), config=CONFIG, transport=Provider()) as results:
        assert [each.status async for each in results] == ["ok"] * 300


@on_both_loops
async def test_a_cancelled_arun_resumes_and_pays_once(loop, tmp_path, served, config):
    before = served.stats()["billed"]

    async def source():
        for query in numbered(60):
            yield query

    async def approve(action):
        await anyio.sleep(0)

    start = functools.partial(querymill.arun, out=tmp_path / "out", config=config, approve=approve)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(start, source())
        while served.stats()["billed"] == before:
            await anyio.sleep(0.02)
        tasks.cancel_scope.cancel()
    assert served.stats()["billed"] - before < 60
    summary, _ = await start(source())
    assert (summary.queries_succeeded, served.stats()["billed"] - before) == (60, 60)


@on_both_loops
async def test_arun_is_cancelled_while_its_list_keeps_it_waiting(loop, tmp_path, config):
    go_on = threading.Event()

    def stuck():
        yield "oak"
        go_on.wait()

    async def astuck():
        yield "oak"
        await anyio.sleep_forever()

    for source in (stuck, astuck):
        with anyio.move_on_after(0.2) as scope:
            await querymill.arun(source(), tmp_path / "out", config=config)
        assert scope.cancelled_caught
    go_on.set()


def test_asyncio_timeouts_lose_no_result():
    async def main():
        provider, found = Provider(), []
        async with querymill.stream(numbered(50), config=CONFIG, transport=provider, ahead=3) as results:
            while len(found) < 50:
                try:
                    async with asyncio.timeout(0.001):
                        found.append(await anext(results))
                except TimeoutError:
                    pass
        assert sorted(each.query for each in found) == sorted(numbered(50))

    asyncio.run(asyncio.wait_for(main(), 60))


def test_cancelling_an_asyncio_task_ends_its_call_and_no_other():
    async def main():
        provider, asked, dropped = Provider(), asyncio.Event(), asyncio.Event()

        async def approve(action):
            if action.target == "late":
                asked.set()
                try:
                    await asyncio.Event().wait()
                finally:
                    dropped.set()

        async with querymill.Client(config=CONFIG, transport=provider, approve=approve) as client:
            late = asyncio.create_task(client.search("late"))
            await asked.wait()
            late.cancel()
            await dropped.wait()
            await client.search("next")
        assert late.cancelled() and provider.queries == ["next"]

    asyncio.run(asyncio.wait_for(main(), 60))


def test_a_client_is_opened_used_and_closed_by_different_tasks_and_leaves_no_thread():
    async def cells():
        client = querymill.Client(config=CONFIG, transport=Provider())
        await asyncio.create_task(client.__aenter__())
        [thread] = [each for each in threading.enumerate() if each.name == "querymill pipeline"]
        assert (await asyncio.create_task(client.search("oak"))).status == "ok"
        waiting = asyncio.create_task(client.search("hang"))
        await asyncio.sleep(0)
        await asyncio.create_task(client.__aexit__(KeyError, KeyError(), None))
        with pytest.raises(querymill.SearchDeferred, match="closed"):
            await waiting
        thread.join(30)
        assert not thread.is_alive()

    asyncio.run(cells())


def test_a_client_that_is_never_closed_lets_the_interpreter_exit():
    client = f"querymill.Client(config={CONFIG})"
    code = (
        f"import asyncio, querymill; c = {client}; "
        "asyncio.new_event_loop().run_until_complete(c.__aenter__())"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
