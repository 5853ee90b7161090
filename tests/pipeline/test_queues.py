"""Submit, then poll: each task is paid for once, whatever befalls it or the run."""

import math
import random
from collections import Counter

import pytest
import trio
from support.command import Job, spawned
from support.folders import select, virtual_run
from support.queues import DataForSeoQueue, Line, SerpApiQueue, link, once, served
from support.virtual import client, mill, numbered, statuses
from support.wires import dataforseo, dataforseo_task

import querymill

QUEUED = {"kind": "dataforseo", "mode": "queue", "rate": "2000/min"}
ASYNC = {"kind": "serpapi", "params": {"async": True}}


async def through(count, queue, fault=lambda call: None, table=QUEUED, **config):
    """Stream some rows through a queue. Every answer must be its own row's."""
    results = await mill(numbered(count), Line(queue, fault), a=table, **config)
    assert len(results) == count
    assert all(each.hits[0].url.startswith(link(each.query)) for each in results if each.hits)
    return results


def each_once(count):
    return Counter(numbered(count))


def most_within(times, seconds):
    return max(sum(at <= other < at + seconds for other in times[n : n + 99]) for n, at in enumerate(times))


async def test_tasks_wait_side_by_side_and_polls_keep_to_the_limits(autojump_clock):
    line = Line(queue := DataForSeoQueue(100))
    results = await mill(numbered(200), line, a=QUEUED | {"rate": "10/s", "concurrency": 2, "batch_size": 20})
    assert statuses(results) == {"ok": 200} and queue.paid == each_once(200)
    assert {(each.attempts, each.cost_usd) for each in results} == {(1, 0.0006)}
    assert max(queue.times("task_post")) < 10 and trio.current_time() < 1.8 * 100 + 30
    assert most_within(queue.times("tasks_ready"), 60) <= 20 and line.most_in_flight <= 2
    assert most_within([at for at, _ in queue.calls], 1) <= 10
    assert len(queue.times("task_get")) < 1.5 * 200


@pytest.mark.parametrize(
    ("fault", "count"),
    [("lost reply", 5), ("lost request", 5), ("lost request", 110), (502, 5), (500, 5), (429, 5)],
)
async def test_a_submit_that_goes_wrong_is_paid_for_once(autojump_clock, fault, count):
    results = await through(count, queue := DataForSeoQueue(40), once("task_post", fault))
    assert statuses(results) == {"ok": count} and trio.current_time() < 320
    assert queue.paid - Counter(["weather"]) == each_once(count)  # a canary, if no other task shows the pace
    bought_again = sum("bought again" in "".join(each.warnings) for each in results)
    assert bought_again == (min(count, 100) if fault in ("lost request", 502) else 0)


def test_timing_the_queue_repeats_no_task_of_an_earlier_run(tmp_path):
    queue = DataForSeoQueue(5)
    virtual_run(tmp_path, numbered(1), Line(queue), a=QUEUED)
    summary = virtual_run(tmp_path, numbered(2), Line(queue, once("task_post", "lost request")), a=QUEUED)
    assert (summary.exit_code, queue.paid) == (0, each_once(2) + Counter(["weather"]))


async def test_the_rest_of_a_lost_submit_is_waited_for_once_one_task_has_shown(autojump_clock):
    queue, times = DataForSeoQueue(), iter([2, 2000, 2000])
    queue.add = lambda keyword, tag, add=queue.add: add(keyword, tag, next(times))
    assert statuses(await through(3, queue, once("task_post", "lost reply"))) == {"ok": 3}
    assert queue.paid == each_once(3)


@pytest.mark.parametrize("fault", ["lost reply", 500, 429, dataforseo(dataforseo_task(50000))])
async def test_a_poll_that_goes_wrong_buys_nothing(autojump_clock, fault):
    results = await through(5, queue := DataForSeoQueue(2), once("task_get", fault))
    assert statuses(results) == {"ok": 5} and queue.paid == each_once(5) and trio.current_time() < 20


@pytest.mark.parametrize("trouble", ["full of others' tasks", "down"])
async def test_tasks_are_collected_without_the_ready_list(autojump_clock, trouble):
    queue = DataForSeoQueue()
    for _ in range(1000):
        queue.add("another program's", takes_s=0)
    results = await through(
        100, queue, lambda call: 500 if (call, trouble) == ("tasks_ready", "down") else None
    )
    assert statuses(results) == {"ok": 100} and trio.current_time() < 700
    assert len(queue.uncollected) == 1000 and len(queue.times("task_get")) < 300


async def test_only_a_task_that_always_fails_fails_its_row(autojump_clock):
    codes = {"query 1": [40101] * 9, "query 3": [40102]}
    queue = DataForSeoQueue(outcome=lambda keyword: (codes.get(keyword) or [20000]).pop())
    results = {each.query: each for each in await through(30, queue)}
    assert statuses(results.values()) == {"ok": 28, "empty": 1, "failed": 1}
    assert (results["query 1"].status, results["query 1"].cost_usd) == ("failed", pytest.approx(0.0024))
    assert queue.paid["query 1"] == 4


@pytest.mark.parametrize("code", [40101, 40102, 40403])
async def test_a_queue_that_spoils_every_task_fails_no_row_and_is_not_fed_for_ever(autojump_clock, code):
    queue = DataForSeoQueue(20)
    queue.outcome = lambda keyword: code if len(queue.tasks) >= 10 else 20000
    queue.add = lambda keyword, tag, add=queue.add: add(keyword, tag, 5 if len(queue.tasks) < 10 else 20)
    assert statuses(await through(60, queue)) == {"ok": 10, "pending": 50}
    assert queue.paid.total() <= 3 * 60


@pytest.mark.parametrize(("call", "fault"), [("task_post", 500), ("task_get", 404), ("task_get", 401)])
async def test_half_an_outage_fails_no_row(autojump_clock, call, fault):
    queue, table = DataForSeoQueue(20), QUEUED | {"batch_size": 20}
    results = await through(40, queue, lambda name: fault if name == call and queue.calls else None, table)
    assert statuses(results) == ({"ok": 20, "pending": 20} if call == "task_post" else {"pending": 40})
    assert set(queue.paid.values()) == {1}


async def test_a_queue_that_never_moves_leaves_rows_pending(autojump_clock):
    assert statuses(await through(2, queue := DataForSeoQueue(math.inf))) == {"pending": 2}
    assert queue.paid == each_once(2)


@pytest.mark.parametrize("cap", ["budget", "quota", "balance"])
async def test_what_is_paid_for_is_collected_when_nothing_more_can_be_bought(autojump_clock, cap):
    queue = DataForSeoQueue(20)

    def broke(call):
        return dataforseo(code=40210) if cap == "balance" and call == "task_post" and queue.paid else None

    table = QUEUED | {"batch_size": 10} | ({"quota": "10/day"} if cap == "quota" else {})
    results = await through(30, queue, broke, table, **({"budget": 0.006} if cap == "budget" else {}))
    assert 0 < statuses(results)["ok"] == queue.paid.total() <= 10 and not queue.uncollected


async def test_a_client_that_gives_up_and_asks_again_pays_once(autojump_clock):
    async with client(Line(queue := DataForSeoQueue()), a=QUEUED) as searcher:
        with pytest.raises(querymill.DeadlineExceeded):
            await searcher.search("oak", deadline=10)
        assert (await searcher.search("oak")).hits[0].url == link("oak")
        assert searcher.spent_usd == 0.0006
    assert queue.paid == {"oak": 1}


def stopped(path, queue, count, at=5, table=QUEUED, fault=lambda call: None, **config):
    """A first run, which is stopped with its tasks in the queue. They are ready for the next."""
    first = virtual_run(path, numbered(count), Line(queue, fault), a=table, stop_at=at, **config)
    assert (first.exit_code, first.queries_pending) == (130, count) and queue.paid
    for task in queue.tasks.values():
        task["ready_at"] = 0


@pytest.mark.parametrize(("mode", "fault"), [("queue", "lost reply"), ("live", None)])
def test_a_resumed_run_collects_for_nothing(tmp_path, mode, fault):
    stopped(tmp_path, queue := DataForSeoQueue(), 20, fault=once("task_post", fault))
    summary = virtual_run(tmp_path, numbered(20), Line(queue), a=QUEUED | {"mode": mode}, budget=0.012)
    assert (summary.exit_code, summary.cost_usd, queue.paid) == (0, 0.012, each_once(20))
    assert select(tmp_path, "SELECT DISTINCT cost_usd, attempts, warnings FROM queries") == [(0.0006, 1, [])]


async def test_serpapi_says_by_a_status_that_a_ticket_has_expired(autojump_clock):
    codes = [20000, 40403]
    (result,) = await through(1, SerpApiQueue(1, lambda page: codes.pop()), table=ASYNC)
    assert result.hits and "expire" in result.warnings[0] and result.cost_usd == 0.03


def test_an_expired_ticket_is_bought_again_and_said_so(tmp_path):
    stopped(tmp_path, queue := DataForSeoQueue(30), 12)
    queue.expire()
    summary = virtual_run(tmp_path, numbered(12), Line(queue), a=QUEUED)
    assert (summary.exit_code, set(queue.paid.values())) == (0, {2})
    assert summary.warnings_by_kind == {"a let a ticket expire, so its task was bought again": 12}


def test_serpapi_resumes_between_pages_without_buying_the_first_again(tmp_path):
    queue, options = SerpApiQueue(), {"search": {"num_results": 20}}
    queue.add = lambda page, add=queue.add: add(page, takes_s=1 if page.endswith(" 0") else 999)
    stopped(tmp_path, queue, 3, 20, ASYNC, **options)
    summary = virtual_run(tmp_path, numbered(3), Line(queue), a=ASYNC, **options)
    assert (summary.total_results, len(queue.paid), queue.paid.total()) == (60, 6, 6)


def test_polls_use_no_quota_and_the_mode_may_change_in_a_folder(tmp_path):
    queue, table = DataForSeoQueue(5), QUEUED | {"quota": "4/day", "batch_size": 1}
    queue.add = lambda keyword, tag, add=queue.add: add(keyword, tag, 0.1)
    assert virtual_run(tmp_path, numbered(4), Line(queue), a=table | {"rate": "10/min"}).exit_code == 0
    assert virtual_run(tmp_path, numbered(5), Line(queue), a=QUEUED | {"mode": "live"}).exit_code == 0
    assert queue.paid == each_once(5)


def test_a_task_that_was_bought_with_other_params_is_not_taken(tmp_path):
    stopped(tmp_path, queue := DataForSeoQueue(30), 2)
    virtual_run(tmp_path, numbered(2), Line(queue), a=QUEUED | {"params": {"se_domain": "google.de"}})
    assert set(queue.paid.values()) == {2}


def test_a_run_that_is_killed_at_random_moments_pays_for_each_task_once(tmp_path):
    """Each kill comes after the server has done a call's work, and before the run hears of it."""
    draw, queue, doomed = random.Random(14), DataForSeoQueue(0.2), []

    def kill(call):
        if doomed and doomed[1] == call:
            doomed[2] -= 1
            if not doomed[2]:
                doomed[0].kill()

    with served(queue, kill) as url:
        table = QUEUED | {"rate": "500/s", "batch_size": 10, "concurrency": 1}
        job = Job(tmp_path).queries(120).provider(url, **table)
        for call, count in [("task_post", draw.randint(2, 6)), ("task_get", draw.randint(30, 90))]:
            with spawned(*job.arguments()) as process:
                doomed[:] = process, call, count
                assert process.wait(60) == -9
        doomed.clear()
        ran = job.run()
    assert (ran.code, queue.paid) == (0, each_once(120))
    found = job.sql("SELECT query, url FROM {queries} JOIN {results} USING (query_id)")
    assert sorted(found) == sorted((query, link(query)) for query in numbered(120))


async def test_the_empty_answers_of_an_outage_that_is_over_are_bought_again(autojump_clock):
    queue = DataForSeoQueue(outcome=lambda keyword: 40102 if 20 <= len(queue.tasks) < 40 else 20000)
    queue.add = lambda keyword, tag, add=queue.add: add(keyword, tag, 60 + 2 * len(queue.tasks))
    assert statuses(await through(40, queue)) == {"ok": 40}
