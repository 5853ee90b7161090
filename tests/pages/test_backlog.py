"""The queue of pages and its scheduling, in virtual time."""

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from support.readers import Web, reader_of, service
from support.site import request

from querymill.stages.errors import StorageError
from querymill.stages.pages.backlog import Backlog, Schedule
from querymill.stages.pages.settings import PageSettings
from querymill.stages.records import PRIORITIES
from querymill.stages.sqlite import Scratch


@pytest.fixture
def backlog(tmp_path):
    with Scratch(tmp_path / "backlog") as scratch:
        yield Backlog(scratch)


def pages(host, count):
    return [request(f"https://{host}.test/{n}") for n in range(count)]


async def finish_times(backlog, reader, cached=(), schedule=None, **settings):
    done, schedule = {}, schedule or Schedule(PageSettings(**settings))

    async def read(page, turn):
        if page.url not in cached:
            await reader.read(page, turn=turn)
        done[page.url] = trio.current_time()

    schedule.close()
    await schedule.drain(backlog, read)
    return done


def last(done, host):
    return max(at for url, at in done.items() if f"//{host}" in url)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 5), st.sampled_from(PRIORITIES))))
def test_each_page_comes_once_at_its_highest_priority(tmp_path_factory, rows):
    requests = [request(f"https://{host}.test/{n}", priority=priority) for host, n, priority in rows]
    wanted = {}
    for page in sorted(requests, key=lambda page: PRIORITIES.index(page.priority)):
        wanted.setdefault(page.url, page)
    with Scratch(tmp_path_factory.mktemp("backlog") / "file") as scratch:
        backlog = Backlog(scratch)
        backlog.add(requests)
        assert backlog.added == backlog.waiting == len(wanted)
        taken = list(iter(backlog.take, None))
        backlog.add(request(page.url, priority="interactive") for page in requests)
        assert backlog.waiting == 0
    assert sorted(taken, key=lambda page: page.url) == sorted(wanted.values(), key=lambda page: page.url)
    assert [page.priority for page in taken] == [page.priority for page in wanted.values()]


def test_the_file_is_scratch(tmp_path):
    path = tmp_path / "backlog"
    path.write_text("left by a crash")
    Scratch(path).close()
    assert not path.exists()
    path.write_text("a file, not a folder")
    with pytest.raises(StorageError, match="cannot write"):
        Scratch(path / "backlog")


async def test_slow_and_paced_hosts_hold_up_no_other(backlog, autojump_clock):
    delays = {f"https://paced{n}.test/robots.txt": "User-agent: *\nCrawl-delay: 20" for n in range(6)}
    web = Web(delays, latency=lambda url: 25 if "slow" in url else 0)
    for host in ("slow", *(f"paced{n}" for n in range(6))):
        backlog.add(pages(host, 30))
    backlog.add(pages("quick", 11))
    done = await finish_times(backlog, reader_of(web), concurrency=4)
    assert (len(done), last(done, "quick"), last(done, "paced")) == (221, 5, 29 * 20)


async def test_no_page_starts_while_the_folder_is_behind(backlog, autojump_clock):
    backlog.add(pages("a", 3))
    backlog.caught_up = lambda: trio.sleep_until(9)
    assert sorted((await finish_times(backlog, reader_of(Web(), host_delay=0))).values()) == [0, 9, 9]


async def test_cached_pages_take_no_turn(backlog, autojump_clock):
    backlog.add(pages("a", 200))
    cached = {page.url for page in pages("a", 200)[3:]}
    done = await finish_times(backlog, reader_of(Web()), cached)
    assert ({done[url] for url in cached}, last(done, "a")) == ({0}, 1)


async def test_services_and_trusted_origins_are_not_bound_to_a_hosts_share(backlog, autojump_clock):
    backlog.add(pages("a", 100))
    done = await finish_times(backlog, reader_of(None, {"exa": service(latency=1)}), concurrency=50)
    assert last(done, "a") == 2
    backlog.add(pages("b", 100))
    web = Web(latency=lambda url: 0 if "robots" in url else 1)
    done = await finish_times(backlog, reader_of(web, trusted={"https://b.test"}), concurrency=50)
    assert last(done, "b") == 4


async def test_it_waits_for_input_until_that_is_closed(backlog, autojump_clock):
    seen, schedule = [], Schedule(PageSettings())

    async def read(page, turn):
        seen.append(trio.current_time())

    async with trio.open_nursery() as nursery:
        nursery.start_soon(schedule.drain, backlog, read)
        for host in "ab":
            await trio.sleep(10)
            backlog.add(pages(host, 1))
            schedule.wake()
        schedule.close()
    assert seen == [10, 20]


async def test_a_stop_lets_requests_land_and_leaves_the_rest_waiting(backlog, autojump_clock):
    web = Web(latency=lambda url: 0 if "robots" in url else 3)
    backlog.add(pages("a", 10))
    schedule = Schedule(PageSettings())

    async def stop():
        await trio.sleep(11)
        schedule.stop()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(stop)
        done = await finish_times(backlog, reader_of(web, host_delay=10), schedule=schedule)
    assert (sorted(done.values()), trio.current_time(), web.starts()) == ([3, 13], 13, [0, 10])
