"""Paid readers through the whole pipeline, in virtual time."""

import httpx
import pytest
import trio
from support.site import prose

import querymill


@pytest.fixture
def reading_with(monkeypatch):
    monkeypatch.setenv("TEST_KEY", "key")

    def client(kind, answer):
        table = {"kind": kind, "base_url": "http://reader", "api_key_env": "TEST_KEY", "rate": "100/s"}
        config = {"state": "memory", "cache": {"enabled": False}, "providers": {"r": table}}
        config["pages"] = {"readers": ["r"], "allow_private": True}
        return querymill.Client(config=config, transport=httpx.MockTransport(answer))

    return client


async def test_jinas_403_for_one_url_fails_only_that_page(reading_with, autojump_clock):
    def answer(request):
        if "banned" in request.url.path:
            return httpx.Response(403, json={"code": 403, "status": 40301, "message": "Not this URL"})
        return httpx.Response(200, json={"data": {"content": prose("tides")}})

    async with reading_with("jina", answer) as client:
        with pytest.raises(querymill.SearchFailed, match="Not this URL"):
            await client.extract("https://a.test/banned")
        assert (await client.extract("https://a.test/open")).text == prose("tides")


async def test_firecrawl_is_not_sent_more_than_a_small_plan_has_browsers(reading_with, autojump_clock):
    starts = []

    async def answer(request):
        starts.append(trio.current_time())
        await trio.sleep(10)
        return httpx.Response(200, json={"success": True, "data": {"markdown": prose("tides")}})

    async with reading_with("firecrawl", answer) as client, trio.open_nursery() as nursery:
        for n in range(20):
            nursery.start_soon(client.extract, f"https://a.test/{n}")
    assert len(starts) == 20
    assert max(sum(start <= other < start + 9.9 for other in starts) for start in starts) == 2
