"""The scripts that querymill is measured against. They decode each reply and store nothing.

Usage: speed_peers.py NAME URL COUNT CONNECTIONS
"""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any


def _body(number: int) -> dict[str, Any]:
    return {"query": f"oak floor {number}", "numResults": 8}


async def _workers(search: Callable[[int], Awaitable[Any]], count: int, connections: int) -> int:
    numbers, hits = iter(range(count)), 0

    async def work() -> None:
        nonlocal hits
        for number in numbers:
            found = await search(number)
            hits += len(found["results"])

    await asyncio.gather(*(work() for _ in range(connections)))
    return hits


async def with_aiohttp(url: str, count: int, connections: int) -> int:
    import aiohttp

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=connections)) as session:

        async def search(number: int) -> Any:
            async with session.post(url, json=_body(number)) as response:
                return await response.json()

        return await _workers(search, count, connections)


async def with_httpx(url: str, count: int, connections: int) -> int:
    import httpx
    from aiolimiter import AsyncLimiter
    from tenacity import retry, stop_after_attempt, wait_random_exponential

    limiter = AsyncLimiter(100_000, 1)
    limits = httpx.Limits(max_connections=connections, max_keepalive_connections=connections)
    async with httpx.AsyncClient(limits=limits, timeout=120, trust_env=False) as client:

        @retry(stop=stop_after_attempt(4), wait=wait_random_exponential(0.5))
        async def search(number: int) -> Any:
            async with limiter:
                return (await client.post(url, json=_body(number))).raise_for_status().json()

        return await _workers(search, count, connections)


def with_scrapy(url: str, count: int, connections: int) -> int:
    import scrapy
    from scrapy.crawler import CrawlerProcess
    from scrapy.http import JsonRequest

    hits = 0

    class Searches(scrapy.Spider):
        name = "searches"

        async def start(self) -> AsyncIterator[JsonRequest]:
            for number in range(count):
                yield JsonRequest(url, data=_body(number), dont_filter=True)

        def parse(self, response: Any) -> None:
            nonlocal hits
            hits += len(json.loads(response.body)["results"])

    process = CrawlerProcess(
        {
            "CONCURRENT_REQUESTS": connections,
            "CONCURRENT_REQUESTS_PER_DOMAIN": connections,
            "DOWNLOAD_DELAY": 0,
            "LOG_LEVEL": "ERROR",
            "ROBOTSTXT_OBEY": False,
            "TELNETCONSOLE_ENABLED": False,
        }
    )
    process.crawl(Searches)
    process.start()
    return hits


if __name__ == "__main__":
    name, url, count, connections = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
    if name == "scrapy":
        found = with_scrapy(url, count, connections)
    else:
        found = asyncio.run({"aiohttp": with_aiohttp, "httpx": with_httpx}[name](url, count, connections))
    assert found == 8 * count, f"{name} got {found} hits for {count} queries"
