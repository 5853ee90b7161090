"""Serper: Google's results, up to 100 queries a request."""

from collections.abc import Sequence
from typing import Any

from querymill.stages.fetch.providers import wire
from querymill.stages.fetch.providers.base import Found, Profile, Reply, Request, Search
from querymill.stages.fetch.providers.builtin import GoogleService, Meaning
from querymill.stages.fetch.providers.failures import by_status, words
from querymill.stages.records import Failure
from querymill.stages.text import load_json

_CREDIT_USD = 0.001


class Serper(GoogleService):
    kind = "serper"
    list_price = _CREDIT_USD
    key_header = "x-api-key"
    meanings = (
        Meaning("quota", says="not enough credits"),
        Meaning("rejected", says="query pattern not allowed", specific=True),
    )
    profile = Profile(
        base_url="https://google.serper.dev", key_envs=("SERPER_API_KEY",), max_batch=100, batch_size=10
    )

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        queries = [
            self._query(search, num=self.per_page(search.options), page=search.page and search.page + 1)
            for search in searches
        ]
        return self._post("/search", key, queries if len(queries) > 1 else queries[0])

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found | Failure] | Failure:
        data = load_json(reply.body)
        if isinstance(data, list):
            return [self._item(item) for item in wire.in_order(wire.objects(data), searches)]
        item = self._item(data)
        if isinstance(item, Failure):
            return item
        wire.in_order([data], searches)
        return [item]

    def _item(self, item: Any) -> Found | Failure:
        if isinstance(wire.dig(item, "organic"), list):
            hits = wire.hits(wire.objects(item, "organic"), "link", "snippet", "date")
            return Found(hits, wire.credits(self, item.get("credits"), _CREDIT_USD), more=bool(hits))
        status = wire.dig(item, "statusCode")
        if type(status) is int and status >= 400:
            return self._explained(by_status(status, f"HTTP {status}: {words(item)}"))
        return self._explained(Failure("bad_response", str(wire.no_results(item, "organic"))))
