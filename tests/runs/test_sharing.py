"""One limit for each account, however many processes use it."""

import json
from contextlib import ExitStack, contextmanager

import pytest
import trio
from support.command import Job, parquet, spawned, until
from support.sandbox import sandbox
from support.servers import free_port, program, serving
from support.virtual import Providers, client, error, hits, numbered

from querymill.stages.limit.store import MemoryStore


@contextmanager
def redis(port):
    command = [program("redis-server"), "--port", str(port), "--bind", "127.0.0.1", "--save", ""]
    with serving(command, port):
        yield f"redis://127.0.0.1:{port}"


@pytest.mark.parametrize("through", ["home", "redis"])
def test_three_processes_keep_to_one_limit_and_one_quota(tmp_path, monkeypatch, through):
    with ExitStack() as stack:
        served = stack.enter_context(sandbox(canned=True, rate="40/s", burst=20))
        state = "home" if through == "home" else stack.enter_context(redis(free_port()))
        jobs, processes = [], []
        for name in "abc":
            (tmp_path / name).mkdir()
            if through == "redis":
                monkeypatch.setenv("QUERYMILL_HOME", str(tmp_path / name / "home"))
            job = Job(tmp_path / name).queries(numbered(80, name))
            jobs.append(job.provider(served.url, f'state = "{state}"', rate="40/s", quota="150/month"))
            processes.append(stack.enter_context(spawned(*job.arguments())))
        summaries = [json.loads(process.communicate(timeout=120)[0]) for process in processes]
        assert (served.stats()["billed"], served.stats()["throttled"]) == (150, 0)
    assert sum(summary["queries_pending"] for summary in summaries) == 90
    starts = sorted(
        at for job in jobs for (at,) in parquet(job.out, "SELECT epoch(started_at) FROM {attempts}")
    )
    assert starts[-1] - starts[0] >= 149 / 40


def test_without_redis_a_run_holds_and_says_so(job):
    port = free_port()
    with sandbox(canned=True) as served, ExitStack() as stack:
        job.provider(
            served.url, f'state = "redis://:hunter2@127.0.0.1:{port}"', rate="20/s", quota="40/month"
        )
        down = job.queries(60).run()
        assert down.code == 2 and "Redis cannot be used" in down.err and "hunter2" not in down.err
        job.config.write_text(job.config.read_text().replace(":hunter2@", ""))
        with redis(port):
            process = stack.enter_context(spawned(*job.arguments()))
            until(lambda: served.stats()["requests"] >= 5)
        until(lambda: "Holding all requests" in process.stderr.readline())
        held = served.stats()["requests"]
        with pytest.raises(AssertionError):
            until(lambda: served.stats()["requests"] > held + 1, 1)
        with redis(port):  # it has forgotten everything
            process.communicate(timeout=60)
        assert process.returncode == 4
        assert 39 <= served.stats()["billed"] <= 40


class TestInVirtualTime:
    """Clients that share a store stand in for processes."""

    @pytest.fixture
    async def shared(self, monkeypatch):
        store = MemoryStore()
        monkeypatch.setattr("querymill.config.state.MemoryStore", lambda: store)

    @staticmethod
    async def work(providers, queries, priority):
        async with client(providers, each={"rate": "10/s"}) as searcher, trio.open_nursery() as nursery:
            for query in queries:
                nursery.start_soon(lambda query: searcher.search(query, priority=priority), query)

    async def test_a_pause_holds_every_process(self, autojump_clock, shared):
        providers = Providers(
            a=lambda query: error(429, retry_after=7) if len(providers.calls) == 5 else hits(query)
        )
        async with trio.open_nursery() as nursery:
            for name in "xy":
                nursery.start_soon(self.work, providers, numbered(10, name), "normal")
        assert providers.times()[5] - providers.times()[4] >= 7

    async def test_urgent_work_in_one_process_goes_before_bulk_in_another(self, autojump_clock, shared):
        providers = Providers()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.work, providers, numbered(50, "bulk"), "bulk")
            await trio.sleep(1)
            sent = len(providers.calls)
            await self.work(providers, numbered(20, "urgent"), "interactive")
        assert all(query.startswith("urgent") for query in providers.queries()[sent : sent + 20])

    async def test_a_dead_process_does_not_hold_its_place(self, autojump_clock, shared):
        providers = Providers()
        with trio.move_on_after(1):
            await self.work(providers, numbered(1000, "urgent"), "interactive")
        await self.work(providers, ["bulk"], "bulk")
        assert providers.times()[-1] < 1.3
