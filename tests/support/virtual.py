"""The whole pipeline against scripted providers, with no thread or socket, for trio's virtual time."""

import inspect
import json
import os
from typing import NamedTuple

import httpx
import trio

import querymill

SEEDS = int(os.environ.get("QUERYMILL_TEST_SEEDS", "2"))  # for each test of random scenarios


class Call(NamedTuple):
    time: float
    host: str
    query: object  # a list, for a batch
    request: httpx.Request


def hits(query, **more):
    """An answer in Exa's format."""
    slug = query.replace(" ", "-")
    return httpx.Response(
        200, json={"results": [{"url": f"https://site.example/{slug}", "title": query}], **more}
    )


def empty():
    return httpx.Response(200, json={"results": []})


def error(status, **headers):
    return httpx.Response(
        status,
        json={"error": f"status {status}"},
        headers={k.replace("_", "-"): str(v) for k, v in headers.items()},
    )


class Providers(httpx.AsyncBaseTransport):
    """Each keyword is a host, and a function from a query to a response, or an httpx transport."""

    def __init__(self, latency=0.01, **hosts):
        self.hosts = hosts or {"a": hits}
        self.latency = latency
        self.calls = []
        self.in_flight = self.most_in_flight = 0

    def queries(self, host="a"):
        return [call.query for call in self.calls if call.host == host]

    def times(self, host="a"):
        return [call.time for call in self.calls if call.host == host]

    async def handle_async_request(self, request):
        body = json.loads(request.content)
        query = [item["q"] for item in body] if isinstance(body, list) else body.get("query") or body.get("q")
        self.calls.append(Call(trio.current_time(), request.url.host, query, request))
        host = self.hosts[request.url.host]
        if isinstance(host, httpx.AsyncBaseTransport):
            return await host.handle_async_request(request)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await trio.sleep(self.latency)
            response = host(query)
            return await response if inspect.isawaitable(response) else response
        finally:
            self.in_flight -= 1


def settings(providers, *, each=None, **config):
    """A config with one Exa table for each host. `a={...}` changes one table, and `each` all of them."""
    tables = {
        host: {"kind": "exa", "base_url": f"http://{host}", "api_key_env": "TEST_KEY", "rate": "100/s"}
        | (each or {})
        | config.pop(host, {})
        for host in providers.hosts
    }
    return {"state": "memory", "cache": {"enabled": False}, "providers": tables} | config


def client(providers, *, approve=None, **config):
    return querymill.Client(config=settings(providers, **config), transport=providers, approve=approve)


async def mill(rows, providers, *, columns=None, ahead=5000, **config):
    """Stream the rows, and return their results in the order in which they finished."""

    async def source():
        for row in rows:
            yield row

    config = settings(providers, **config)
    with trio.fail_after(40 * 86400):
        async with querymill.stream(
            source(), config=config, transport=providers, columns=columns or {}, ahead=ahead
        ) as results:
            return [result async for result in results]


def numbered(count, prefix="query"):
    return [f"{prefix} {number}" for number in range(count)]


def statuses(results):
    found = {}
    for result in results:
        found[result.status] = found.get(result.status, 0) + 1
    return found
