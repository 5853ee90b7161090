"""A simulated Serper that gives ten hits a page, and keeps the log by which its bill is judged."""

import json
from collections import Counter
from typing import NamedTuple

import httpx
import trio

PRICE = 0.001


class Purchase(NamedTuple):
    query: str
    page: int  # from 1
    true: bool  # or else it was answered with no hits, whatever there are
    hits: int


class Paged(httpx.AsyncBaseTransport):
    """`total(query)` is how many hits there are. `fault(query, page)` gives None, "empty" or a status."""

    def __init__(self, total=lambda query: 1000, fault=lambda query, page: None, latency=0.2):
        self.total, self.fault, self.latency = total, fault, latency
        self.billed, self.delivered = [], []

    @property
    def bill(self):
        return round(len(self.billed) * PRICE, 6)

    def repeats(self):
        """How often a page of hits was delivered that had been delivered before."""
        counts = Counter(each for each in self.delivered if each.hits)
        return counts.total() - len(counts)

    async def handle_async_request(self, request):
        body, first = json.loads(request.content), len(self.billed)
        items = [self._item(asked) for asked in (body if isinstance(body, list) else [body])]
        bought = self.billed[first:]
        await trio.sleep(self.latency)
        self.delivered += bought
        if isinstance(body, list):
            return httpx.Response(200, json=items)
        return httpx.Response(items[0].get("statusCode", 200), json=items[0])

    def _item(self, asked):
        query, page = asked["q"], asked.get("page", 1)
        if isinstance(fault := self.fault(query, page), int):
            return {"searchParameters": asked, "statusCode": fault, "message": "trouble"}
        places = () if fault else range(page * 10 - 10, min(page * 10, self.total(query)))
        self.billed.append(Purchase(query, page, not fault, len(places)))
        organic = [{"link": f"https://site.example/{query.replace(' ', '-')}/{n}"} for n in places]
        return {"searchParameters": asked, "organic": organic, "credits": 1}


def between(start, end, fault):
    """A fault that strikes every request for a while."""
    return lambda query, page: fault if start <= trio.current_time() < end else None


def deep(count, **each):
    """The config for searches of this many hits."""
    return {"search": {"num_results": count}, "each": {"kind": "serper"} | each}
