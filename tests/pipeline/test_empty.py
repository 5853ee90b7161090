"""A row is `empty` only when every provider that should be asked has been, and can be believed."""

import json

import httpx
import pytest
import trio
from support.paged import Paged, between, deep
from support.virtual import Providers, empty, error, hits, mill, numbered, settings, statuses

import querymill


def nothing(query):
    return empty()


def only_the_canary(query):
    return hits(query) if query == "information" else empty()


async def test_a_row_stays_pending_if_the_budget_ends_before_its_fallback(autojump_clock):
    results = await mill(numbered(3), Providers(a=nothing, b=hits), budget=0.03, each={"cost": 0.01})
    assert "empty" not in statuses(results) and statuses(results)["pending"]


@pytest.mark.parametrize("status", [401, 402, 500])
@pytest.mark.parametrize("order", ["ab", "ba"])
async def test_a_row_stays_pending_while_a_provider_cannot_be_asked(autojump_clock, status, order):
    answers = dict(zip(order, [lambda query: error(status), only_the_canary], strict=True))
    providers = Providers(**dict(sorted(answers.items())))
    assert statuses(await mill(numbered(12), providers)) == {"pending": 12}


async def test_a_row_that_the_fallback_rejects_is_empty(autojump_clock):
    providers = Providers(a=nothing, b=lambda query: error(400) if query == "odd" else hits(query))
    assert statuses(await mill(["oak", "odd"], providers)) == {"ok": 1, "empty": 1}


@pytest.mark.parametrize("rate", ["1/s", "unlimited"])
async def test_a_provider_that_is_empty_from_the_start_is_down(autojump_clock, rate):
    providers = Providers(a=nothing)
    results = await mill(numbered(500), providers, each={"rate": rate})
    assert statuses(results) == {"pending": 500}
    assert len(providers.calls) < (100 if rate == "unlimited" else 25)


async def test_rows_that_were_empty_from_the_start_are_asked_again(autojump_clock):
    providers = Providers(a=lambda query: empty() if trio.current_time() < 20 else hits(query))
    assert statuses(await mill(numbered(100), providers)) == {"ok": 100}


@pytest.mark.parametrize("start", [0, 4.4, 6.6])
async def test_an_outage_that_is_over_before_a_paced_canary_leaves_no_row_empty(autojump_clock, start):
    serper = Paged(fault=between(start, start + 2, "empty"))
    results = await mill(numbered(100), Providers(a=serper), **deep(10, rate="300/min", batch_size=10))
    assert statuses(results) == {"ok": 100} and not all(each.true for each in serper.billed)


async def test_an_idempotency_key_does_not_replay_the_empty_answers_of_an_outage(autojump_clock):
    had_hits = {}

    def answer(query):
        key = providers.calls[-1].request.headers["idempotency-key"]
        return hits(query) if had_hits.setdefault(key, not 3 < trio.current_time() < 20) else empty()

    providers = Providers(a=answer)
    table = {"rate": "10/s", "idempotency_header": "Idempotency-Key"}
    assert statuses(await mill(numbered(60), providers, each=table)) == {"ok": 60}


async def test_a_list_with_no_hits_is_believed_after_one_canary_with_no_filters(autojump_clock):
    providers = Providers(a=only_the_canary)
    config = {"search": {"include_domains": ["own.example"]}, "a": {"params": {"category": "pdf"}}}
    assert statuses(await mill(numbered(200), providers, **config)) == {"empty": 200}
    (canary,) = [json.loads(call.request.content) for call in providers.calls if call.query == "information"]
    assert not {"includeDomains", "category"} & canary.keys()
    assert len(providers.calls) == 201


async def test_an_engine_of_ones_own_is_believed(autojump_clock):
    asked = []

    async def rows():
        for row in numbered(50):
            yield row

    def index(request):
        asked.append(request)
        return httpx.Response(200, json={"responses": [{"status": 200, "hits": {"hits": []}}]})

    config = settings(Providers(), a={"kind": "elasticsearch", "index": "docs", "batch_size": 1})
    async with querymill.stream(rows(), config=config, transport=httpx.MockTransport(index)) as results:
        assert statuses([result async for result in results]) == {"empty": 50}
    assert len(asked) == 50


@pytest.mark.parametrize("count", [2, 4])
async def test_a_short_list_that_is_all_empty_is_worth_one_canary(autojump_clock, count):
    assert statuses(await mill(numbered(count), Providers(a=nothing))) == {"pending": count}
    providers = Providers(a=only_the_canary)
    assert statuses(await mill(numbered(count), providers)) == {"empty": count}
    assert len(providers.calls) == count + 1


async def test_five_empty_answers_are_tested_even_after_few_hits(autojump_clock):
    providers = Providers(a=lambda query: hits(query) if len(providers.calls) <= 3 else empty())
    assert statuses(await mill(numbered(8), providers, each={"concurrency": 1})) == {"ok": 3, "pending": 5}
