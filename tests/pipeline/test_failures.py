"""The failure table, row by row."""

import json
from collections import Counter
from email.utils import formatdate
from itertools import pairwise

import httpx
import pytest
import trio
from support.virtual import Providers, client, empty, error, hits, mill, numbered, statuses

import querymill


def poisoned(response):
    return lambda query: response() if query.startswith("bad") else hits(query)


def by_query(results):
    return {result.query: result for result in results}


def refuse_connection(query):
    raise httpx.ConnectError("refused")


def reset_connection():
    raise httpx.ReadError("reset")


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        (lambda: error(500), "server"),
        (lambda: error(503), "overloaded"),
        (reset_connection, "network"),
        (lambda: httpx.Response(200, text="<html>"), "bad_response"),
        (lambda: httpx.Response(200, json={"no": "results"}), "bad_response"),
        (lambda: httpx.Response(200, text="[" * 100_000), "bad_response"),
        (trio.sleep_forever, "timeout"),
    ],
)
async def test_a_lone_provider_gets_four_attempts(autojump_clock, response, kind):
    providers = Providers(a=poisoned(response))
    results = by_query(await mill(["good", "bad", "fine"], providers, retry={"timeout": 5}))
    assert (results["bad"].status, results["bad"].error_kind, results["bad"].attempts) == ("failed", kind, 4)
    assert results["good"].status == results["fine"].status == "ok"


async def test_backoff_is_full_jitter_under_a_doubling_cap(autojump_clock):
    providers = Providers(a=poisoned(lambda: error(500)), latency=0)
    rows = [row for n in range(100) for row in (f"good {n}", f"bad {n}")]
    await mill(rows, providers, each={"rate": "unlimited", "concurrency": 1}, retry={"base_delay": 10})
    times = [[call.time for call in providers.calls if call.query == f"bad {n}"] for n in range(100)]
    for step, cap in enumerate((10, 20, 40)):
        waits = [each[step + 1] - each[step] for each in times]
        assert min(waits) < cap * 0.25 and cap * 0.75 < max(waits) <= cap + 0.01


async def test_each_timeout_is_longer_and_stays_charged(autojump_clock):
    async def slow(query):
        await trio.sleep(15)
        return hits(query)

    [result] = await mill(["slow"], Providers(a=slow), retry={"timeout": 5}, each={"cost": 0.01})
    assert (result.status, result.attempts) == ("ok", 3)
    assert result.cost_usd == pytest.approx(0.03)


async def test_retrying_ends_at_the_ceiling(autojump_clock):
    providers = Providers(a=poisoned(trio.sleep_forever))
    results = by_query(await mill(["good", "bad"], providers, retry={"max_retries": 50, "ceiling": 80}))
    assert (results["bad"].error_kind, results["bad"].attempts) == ("timeout", 2)


async def test_a_chain_gives_each_two_attempts_and_names_the_swap(autojump_clock):
    providers = Providers(a=poisoned(lambda: error(500)), b=hits)
    results = by_query(await mill(["good", "bad"], providers))
    assert (results["bad"].provider, results["bad"].attempts) == ("b", 3)
    assert "fell back to b (a: server" in results["bad"].warnings[0]
    assert providers.queries("b") == ["bad"]


async def test_a_rejected_query_is_not_retried(autojump_clock):
    providers = Providers(a=poisoned(lambda: error(400)))
    results = by_query(await mill(["bad", "good"], providers))
    assert (results["bad"].error_kind, results["bad"].attempts) == ("rejected", 1)


async def test_an_invalid_query_gets_one_simplified_try(autojump_clock):
    providers = Providers(a=lambda query: error(422) if '"' in query or "bad" in query else hits(query))
    results = by_query(await mill(['"oak floor" -cheap site:a.org', '"bad" one'], providers))
    assert Counter(providers.queries()) == Counter([*results, "oak floor", "bad one"])
    assert "simplified" in results['"oak floor" -cheap site:a.org'].warnings[0]
    assert results['"bad" one'].error_kind == "invalid"


@pytest.mark.parametrize(("fall_back", "status", "cost"), [(True, "ok", 0.02), (False, "empty", 0.01)])
async def test_an_empty_answer(autojump_clock, fall_back, status, cost):
    providers = Providers(a=lambda query: empty(), b=hits)
    [result] = await mill(["rare"], providers, fallback_on_empty=fall_back, each={"cost": 0.01})
    assert (result.status, result.cost_usd) == (status, cost)
    assert len(providers.queries("a")) == 1


async def test_an_empty_answer_stands_when_the_fallback_fails(autojump_clock):
    [result] = await mill(["rare"], Providers(a=lambda query: empty(), b=lambda query: error(400)))
    assert (result.status, result.provider) == ("empty", "a")
    assert "b: rejected" in result.warnings[0]


@pytest.mark.parametrize("wait", [7, 120, "date"])
async def test_retry_after_pauses_the_whole_account(autojump_clock, wait):
    def answer(query):
        if len(providers.calls) != 10:
            return hits(query)
        if wait == "date":
            return error(
                429, date=formatdate(1e9, usegmt=True), retry_after=formatdate(1e9 + 45, usegmt=True)
            )
        return error(429, retry_after=wait)

    providers = Providers(a=answer, latency=0.001)
    results = await mill(numbered(30), providers, retry={"max_retries": 0})
    times = providers.times()
    assert times[10] - times[9] == pytest.approx(45 if wait == "date" else wait, abs=0.1)
    assert times[10] - times[9] >= (45 if wait == "date" else wait)
    assert statuses(results) == {"ok": 30}


async def test_a_pause_past_max_pause_leaves_rows_pending(autojump_clock):
    results = await mill(numbered(20), Providers(a=lambda query: error(429, retry_after=7200)))
    assert statuses(results) == {"pending": 20}
    assert "max_pause" in results[0].error
    assert trio.current_time() < 10


async def test_a_long_pause_sends_rows_down_the_chain_and_they_come_back(autojump_clock):
    def answer(query):
        return error(429, retry_after=30) if len(providers.calls) == 1 else hits(query)

    providers = Providers(a=answer, b=hits)
    results = await mill(numbered(100), providers, each={"rate": "1/s"})
    assert statuses(results) == {"ok": 100}
    assert 20 < len(providers.queries("b")) < 35
    assert max(providers.times("b")) <= providers.times("a")[1] + 0.1


@pytest.mark.parametrize(("priority", "tries"), [("normal", 2), ("interactive", 1)])
async def test_repeated_429s_fall_back(autojump_clock, priority, tries):
    providers = Providers(a=lambda query: error(429, retry_after=1), b=hits)
    async with client(providers) as searcher:
        result = await searcher.search("oak", priority=priority)
    assert (result.provider, len(providers.queries("a"))) == ("b", tries)


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (lambda query: error(401), "TEST_KEY was refused"),
        (lambda query: error(402), "out of quota"),
        (lambda query: error(404), "rejects every request"),
        (lambda query: error(400), "rejects every request"),
        (lambda query: error(301, location="https://elsewhere.example/"), "rejects every request"),
        (lambda query: httpx.Response(200, text="<html>Welcome</html>"), "has never answered"),
        (refuse_connection, "cannot connect to http://a"),
    ],
)
@pytest.mark.parametrize("rows", [30, 2500])
async def test_a_wrong_key_or_url_stops_within_a_few_requests(autojump_clock, answer, words, rows):
    providers = Providers(a=answer)
    results = await mill(numbered(rows), providers, each={"rate": "unlimited"})
    assert statuses(results) == {"pending": rows}
    assert words in results[-1].error
    assert len(providers.calls) <= 16
    assert trio.current_time() < 60


@pytest.mark.parametrize("answer", [lambda query: error(404), refuse_connection])
async def test_a_wrong_url_fails_no_row_of_a_tiny_list_either(autojump_clock, answer):
    assert statuses(await mill(["one"], Providers(a=answer))) == {"pending": 1}


@pytest.mark.parametrize("status", [400, 500])
@pytest.mark.parametrize("good_first", [0, 20])
async def test_a_block_of_bad_queries_does_not_stop_the_rest(autojump_clock, status, good_first):
    rows = numbered(good_first, "early") + numbered(100, "bad") + numbered(400, "late")
    results = await mill(rows, Providers(a=poisoned(lambda: error(status))), each={"rate": "unlimited"})
    assert statuses(results)["ok"] == good_first + 400
    if status == 400:
        assert statuses(results)["failed"] == 100


async def test_a_provider_that_begins_to_reject_everything_is_retired(autojump_clock):
    providers = Providers(
        a=lambda query: error(400) if len(providers.calls) > 20 else hits(query), latency=0.001
    )
    results = await mill(numbered(500), providers)
    assert statuses(results) == {"ok": 20, "pending": 480}
    assert len(providers.calls) == 70


async def test_a_spent_key_hands_over_to_the_next(autojump_clock, monkeypatch):
    monkeypatch.setenv("KEY_B", "second-key-0123456789")

    def answer(query):
        first_key = providers.calls[-1].request.headers["x-api-key"].startswith("secret")
        return error(402) if first_key and len(providers.calls) > 5 else hits(query)

    providers = Providers(a=answer, latency=0.001)
    results = await mill(numbered(20), providers, each={"api_key_env": ["TEST_KEY", "KEY_B"]})
    assert statuses(results) == {"ok": 20}
    assert len(providers.calls) == 21


async def test_402_halfway_falls_back(autojump_clock):
    providers = Providers(
        a=lambda query: error(402) if len(providers.calls) > 10 else hits(query), b=hits, latency=0.001
    )
    results = await mill(numbered(20), providers)
    assert Counter(result.provider for result in results) == {"a": 10, "b": 10}
    assert len(providers.queries("a")) == 11


@pytest.mark.parametrize("rate", ["1/s", "100/s"])
@pytest.mark.parametrize(
    "down", [lambda: error(500), lambda: error(503), reset_connection, trio.sleep_forever]
)
async def test_an_outage_that_ends_fails_no_row(autojump_clock, down, rate):
    providers = Providers(
        a=lambda query: down() if len(providers.calls) > 10 and trio.current_time() < 200 else hits(query)
    )
    results = await mill(numbered(100), providers, each={"rate": rate})
    assert statuses(results) == {"ok": 100}


async def test_an_open_breaker_sends_one_probe_at_a_time(autojump_clock):
    providers = Providers(a=lambda query: error(500) if len(providers.calls) > 10 else hits(query))
    results = await mill(numbered(500), providers)
    assert statuses(results) == {"ok": 10, "pending": 490}
    assert "No provider has answered for 300 s" in results[-1].error
    assert 300 <= trio.current_time() <= 335
    probes = [time for time in providers.times() if time > 0.5]
    assert len(probes) < 20 and all(later - earlier >= 1 for earlier, later in pairwise(probes))


async def test_endless_429s_leave_rows_pending(autojump_clock):
    results = await mill(numbered(10), Providers(a=lambda query: error(429)))
    assert statuses(results) == {"pending": 10}
    assert 7200 <= trio.current_time() < 7200 + 400  # an hour, max_pause, and the last pause


async def test_rows_return_to_the_first_provider_when_it_recovers(autojump_clock):
    providers = Providers(a=lambda query: error(500) if trio.current_time() < 20 else hits(query), b=hits)
    results = await mill(numbered(400), providers, each={"rate": "5/s"})
    assert statuses(results) == {"ok": 400}
    assert {result.provider for result in results[-50:]} == {"a"}
    assert len([time for time in providers.times("a") if time < 20]) < 25


async def test_queries_that_are_too_long_fail_alone_and_cost_no_request(autojump_clock):
    providers = Providers()
    rows = [f"{'long ' * 100}{n}" for n in range(11)] + numbered(20)
    results = await mill(rows, providers, each={"kind": "tavily"})
    assert statuses(results) == {"failed": 11, "ok": 20}
    assert len(providers.calls) == 20


async def test_the_idempotency_key_is_kept_across_retries_only(autojump_clock):
    providers = Providers(
        a=lambda query: error(500) if len(providers.calls) == 1 else hits(query), latency=0.001
    )
    await mill(["oak", "elm"], providers, each={"idempotency_header": "Idempotency-Key"})
    keys = {(call.query, call.request.headers["idempotency-key"]) for call in providers.calls}
    assert len(providers.calls) == 3
    assert len(keys) == len({key for _, key in keys}) == 2


async def test_a_key_that_is_echoed_stays_hidden(autojump_clock):
    providers = Providers(
        a=lambda query: httpx.Response(401, json={"error": "bad key secret-key-0123456789"})
    )
    async with client(providers) as searcher:
        with pytest.raises(querymill.SearchDeferred, match=r"bad key \[key\]"):
            await searcher.search("oak")


class TestBatches:
    @staticmethod
    def serper(queries):
        single = isinstance(queries, str)
        if any("bad" in query for query in ([queries] if single else queries)):
            return error(400)
        items = [
            {"organic": [{"link": "https://a.example/", "title": query}]}
            for query in ([queries] if single else queries)
        ]
        return httpx.Response(200, json=items[0] if single else items)

    async def test_batches_are_full_and_weighted(self, autojump_clock):
        providers = Providers(a=self.serper)
        results = await mill(numbered(2000), providers, each={"kind": "serper", "batch_size": 50})
        assert all(result.hits[0].title == result.query for result in results) and len(results) == 2000
        assert len(providers.calls) == 40
        assert providers.times()[-1] - providers.times()[0] == pytest.approx(1950 / 90, rel=0.01)

    async def test_an_outage_fails_no_batch(self, autojump_clock):
        providers = Providers(
            a=lambda queries: error(500) if trio.current_time() < 100 else self.serper(queries)
        )
        results = await mill(numbered(40), providers, each={"kind": "serper", "batch_size": 50})
        assert statuses(results) == {"ok": 40}

    async def test_a_rejected_batch_is_split_to_find_the_culprit(self, autojump_clock):
        providers = Providers(a=self.serper)
        rows = [*numbered(20), "bad one", *numbered(43, "other")]
        results = await mill(rows, providers, each={"kind": "serper", "batch_size": 64})
        assert [result.query for result in results if result.status != "ok"] == ["bad one"]
        assert len(providers.calls) <= 14


def no_such_place(asked):
    def answer(request):
        items = body if isinstance(body := json.loads(request.content), list) else [body]
        asked.extend(item.get("location") for item in items)
        if any(item.get("location") == "Atlantis" for item in items):
            return httpx.Response(400, json={"message": 'Invalid "location" parameter'})
        found = [{"searchParameters": item, "organic": [{"link": "https://a.example/"}]} for item in items]
        return httpx.Response(200, json=found if items is body else found[0])

    return Providers(a=httpx.MockTransport(answer))


@pytest.mark.parametrize("batch", [1, 10])
async def test_a_refused_value_of_a_row_fails_only_the_rows_that_have_it(autojump_clock, batch):
    rows = [
        {"query": query, "place": "Leeds" if n % 20 else "Atlantis"} for n, query in enumerate(numbered(200))
    ]
    table = {"kind": "serper", "batch_size": batch, "concurrency": 1}
    results = await mill(rows, no_such_place(asked := []), columns={"location": "place"}, a=table)
    assert statuses(results) == {"ok": 190, "failed": 10}
    assert all('location "Atlantis"' in result.error for result in results if result.status == "failed")
    assert asked.count("Atlantis") <= (1 if batch == 1 else 5)  # a batch is halved to find the row


async def test_a_refused_value_of_the_whole_run_stops_it(autojump_clock):
    config = {"a": {"kind": "serper"}, "search": {"location": "Atlantis"}}
    results = await mill(numbered(200), providers := no_such_place([]), **config)
    assert statuses(results) == {"pending": 200} and len(providers.calls) <= 4
    assert 'location "Atlantis"' in results[-1].error
