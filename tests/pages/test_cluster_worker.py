"""The coordinator and its sessions in virtual time, with a stand-in for Dask."""

from contextlib import asynccontextmanager
from itertools import pairwise
from types import SimpleNamespace

import pytest
import trio
from support.readers import GOOD, Web

from querymill.stages.pages import cluster, cluster_worker
from querymill.stages.pages.content import Document, Redirect
from querymill.stages.pages.crawl import Crawl
from querymill.stages.pages.settings import PageSettings
from querymill.stages.records import Failure


def site_of(worker, number=0):
    """An origin that falls to this worker, when "a" and "b" are both there."""
    hosts = [f"host{n}.test" for n in range(200)]
    return "https://" + [host for host in hosts if cluster.owner(host, "ab") == worker][number]


A, B = site_of("a"), site_of("b")


class Carrier:
    behind = False

    def __init__(self, dask, worker):
        self.dask, self.worker = dask, worker

    async def get(self, hop, sent, landed):
        dask = self.dask
        dask.senders.append((self.worker, hop.url))
        dask.open += 1
        dask.most_open = max(dask.most_open, dask.open)
        try:
            reply = await dask.web.get(hop, sent, landed)
        finally:
            dask.open -= 1
        await self.has_room()
        return reply


class Dask:
    status = "running"

    def __init__(self, nursery, web, settings):
        self.nursery, self.web, self.settings = nursery, web, settings
        self.workers, self.unreachable, self.sessions, self.scopes = set(), set(), {}, {}
        self.senders, self.batches = [], []
        self.open = self.most_open = 0

    def kill(self, worker):
        self.workers.remove(worker)
        self.scopes[worker].cancel()

    async def nthreads(self):
        return dict.fromkeys(self.workers, 1)

    def submit(self, function, *arguments, key, workers):
        async def serve():
            async with trio.open_nursery() as nursery:
                self.scopes[workers[0]] = nursery.cancel_scope
                self.sessions[key] = cluster_worker.Session(self.settings, Carrier(self, workers[0]), nursery)
                await trio.sleep_forever()
            del self.sessions[key]

        self.nursery.start_soon(serve)
        return SimpleNamespace(release=lambda: None)

    async def run(self, function, key=None, *arguments, workers):
        [worker], reply = workers, None
        if worker in self.unreachable:
            raise OSError("no route")
        if function is not cluster_worker.exchange:
            reply = key in self.sessions if key else function()
        elif key in self.sessions:
            self.batches.append(reply := await self.sessions[key].exchange(*arguments))
        if worker not in self.workers:
            raise OSError("the connection is closed")
        return {worker: reply}

    async def read(self, urls):
        results = {}

        async def read(url):
            results[url] = await self.crawl.read(url), trio.current_time()

        async with trio.open_nursery() as nursery:
            for url in urls:
                nursery.start_soon(read, url)
        self.ended = {url: at for url, (_, at) in results.items()}
        return [results[url][0] for url in urls]

    def at(self, seconds, act, *arguments):
        async def later():
            await trio.sleep(seconds)
            act(*arguments)

        self.nursery.start_soon(later)


class Unthreaded(cluster.Cluster):
    async def _call(self, call):
        return await call()


@asynccontextmanager
async def dask_with(workers, web, **settings):
    settings = PageSettings(cluster="tcp://dask.test:1", **settings)
    async with trio.open_nursery() as nursery:
        dask = Dask(nursery, web, settings)
        dask.workers.update(workers)
        coordinator = Unthreaded(dask, settings)
        nursery.start_soon(coordinator.watch)
        await coordinator.wait_for_workers()
        dask.crawl = Crawl(settings, None, elsewhere=coordinator.follow)
        with trio.fail_after(1000):
            yield dask
        nursery.cancel_scope.cancel()


def pages(origin, count):
    return [f"{origin}/{n}" for n in range(count)]


def least_gap(starts):
    return round(min(b - a for a, b in pairwise(starts)), 6)


async def test_a_batch_carries_many_pages_with_their_robots_txt_and_redirects(autojump_clock):
    origins = [site_of(worker, n) for worker in "ab" for n in range(50)]
    web = Web({f"{origin}/": Redirect("/new") for origin in origins})
    async with dask_with("ab", web, host_delay=0) as dask:
        assert await dask.read(list(web.replies)) == [GOOD] * 100
    assert len(web.hops) == 300
    assert len(dask.batches) <= 6


async def test_a_slow_page_holds_up_no_other(autojump_clock):
    web = Web(latency=lambda url: 25 if "slow" in url else 0)
    async with dask_with("a", web) as dask:
        await dask.read([*(f"https://slow{n}.test/" for n in range(5)), f"{A}/1"])
    assert (
        dask.ended[f"{A}/1"] < 2 * cluster_worker.LINGER + 0.05
    )  # it may just miss one exchange on its way out


async def test_a_host_reached_by_redirects_is_read_by_its_own_worker_at_its_own_pace(autojump_clock):
    shorts = [site_of(worker, n) for worker in "ab" for n in range(1, 4)]
    web = Web({f"{short}/": Redirect(f"{B}/{n}") for n, short in enumerate(shorts)})
    web.replies |= {f"{short}/robots.txt": Redirect(f"{B}/rules") for short in shorts}
    web.replies[f"{B}/rules"] = "User-agent: *\nDisallow: /secret"
    web.replies[f"{B}/robots.txt"] = "User-agent: *\nCrawl-delay: 3\nDisallow: /5"
    async with dask_with("ab", web) as dask:
        results = await dask.read([*(f"{short}/" for short in shorts), f"{shorts[0]}/secret"])
    assert results == [GOOD] * 5 + [Failure("unreadable", "disallowed by robots.txt")] * 2
    assert {worker for worker, url in dask.senders if url.startswith(B)} == {"b"}
    assert least_gap(web.starts(B)) == 3


async def test_redirects_are_counted_across_workers(autojump_clock):
    web = Web({f"{A}/": Redirect(f"{B}/", 4), f"{B}/": Redirect(f"{A}/", 4)})
    async with dask_with("ab", web, max_redirects=2) as dask:
        assert (await dask.read([f"{A}/"]))[0].message == "more than 2 redirects"
    assert [hop.timeout for _, hop in web.hops if not hop.robots] == [30, 26, 22]


@pytest.mark.parametrize("workers", ["ab", "a"])
async def test_a_crawl_delay_outlives_a_worker(workers, autojump_clock):
    web = Web({f"{A}/robots.txt": "User-agent: *\nCrawl-delay: 10"})
    async with dask_with(workers, web) as dask:
        dask.at(11, dask.kill, "a")
        dask.at(13, dask.workers.add, "b")
        assert await dask.read(pages(A, 4)) == [GOOD] * 4
    assert (len(web.starts()), least_gap(web.starts())) == (4, 10)


@pytest.mark.parametrize("seconds", [20, 3600])
async def test_a_retry_after_outlives_a_worker(seconds, autojump_clock):
    web = Web({f"{A}/busy": Failure("rate_limited", "HTTP 429", seconds)})
    async with dask_with("ab", web) as dask:
        await dask.read([f"{A}/busy"])
        dask.kill("a")
        [result] = await dask.read([f"{A}/next"])
    first, *later = [at for at, _ in web.hops[1:]]
    assert all(at >= first + seconds for at in later)
    assert result == GOOD if seconds == 20 else "Retry-After" in result.message


async def test_a_host_moves_to_a_new_worker_only_when_the_old_one_is_done_with_it(autojump_clock):
    web = Web(latency=lambda url: 0 if "robots" in url else 5)
    async with dask_with("a", web, host_concurrency=1, host_delay=7) as dask:
        dask.nursery.start_soon(dask.read, pages(B, 3))
        dask.workers.add("b")
        await trio.sleep(3)
        assert await dask.read([f"{B}/late"]) == [GOOD]
    assert (dask.most_open, least_gap(web.starts())) == (1, 7)
    assert [worker for worker, url in dask.senders if "robots" not in url] == list("aaab")


async def test_a_robots_txt_that_redirects_back_does_not_wait_for_its_own_hosts_move(autojump_clock):
    web = Web({f"{B}/robots.txt": Redirect(f"{A}/there"), f"{A}/there": Redirect(f"{B}/back")}, lambda url: 3)
    async with dask_with("a", web) as dask:
        dask.at(1, dask.workers.add, "b")
        assert await dask.read([f"{B}/"]) == [GOOD]


async def test_a_worker_that_is_cut_off_has_stopped_before_its_hosts_move(autojump_clock):
    web = Web()
    async with dask_with("ab", web, host_delay=2) as dask:
        dask.at(1, dask.unreachable.add, "a")
        assert await dask.read(pages(A, 20)) == [GOOD] * 20
    assert least_gap(web.starts()) == 2
    assert (senders := [worker for worker, _ in dask.senders]) == sorted(senders)


async def test_cancelling_stops_the_work(autojump_clock):
    web = Web(latency=lambda url: 0 if "robots" in url else 20)
    async with dask_with("a", web) as dask:
        with trio.move_on_after(1):
            await dask.read(pages(A, 9))
        await trio.sleep(0.5)
        assert not dask.open
        await trio.sleep(100)
        assert len(web.starts()) == 2
        assert await dask.read([f"{A}/later"]) == [GOOD]
    assert [url for _, url in dask.senders].count(f"{A}/robots.txt") == 1  # the idle session was kept


async def test_concurrency_bounds_all_workers_together(autojump_clock):
    async with dask_with("ab", Web(latency=lambda url: 1), concurrency=6) as dask:
        await dask.read([f"{site_of(worker, n)}/" for worker in "ab" for n in range(10)])
    assert dask.most_open == 6


async def test_batches_are_bounded_in_bytes(monkeypatch, autojump_clock):
    monkeypatch.setattr(cluster, "BATCH_BYTES", 50_000)
    large = Document("x" * 10_000, "text/plain")
    web = Web({f"{site_of(worker, n)}/": large for worker in "ab" for n in range(20)})
    async with dask_with("ab", web) as dask:
        assert await dask.read(list(web.replies)) == [large] * 40
    assert max(map(len, dask.batches)) < 25_000 + 10_100


async def test_a_fault_on_a_worker_leaves_only_its_page_pending(autojump_clock):
    web = Web(latency=lambda url: 1 / (url != f"{A}/0"))
    async with dask_with("a", web) as dask:
        broken, whole = await dask.read(pages(A, 2))
    assert (broken.kind, whole) == ("outage", GOOD)
    assert "ZeroDivisionError" in broken.message
