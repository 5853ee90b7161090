"""Serper: Google's results, up to 100 queries a request."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from querymill.stages.fetch.providers import wire
from querymill.stages.fetch.providers.base import Found, Profile, Provider, Reply, Request, Search
from querymill.stages.fetch.providers.failures import by_status, words
from querymill.stages.records import Failure, Options
from querymill.stages.text import load_json

_CREDIT_USD = 0.001


class Serper(Provider):
    kind = "serper"
    honours = wire.DOMAINS | wire.DATES | {"country", "language"}
    max_results = 100
    page_size = 10  # a larger `num` may be ignored, and free accounts are refused for it
    profile = Profile(
        base_url="https://google.serper.dev", key_envs=("SERPER_API_KEY",), max_batch=100, batch_size=10
    )

    def price(self, search: Search) -> float:
        return _CREDIT_USD

    def warnings(self, options: Options) -> list[str]:
        return super().warnings(options) + wire.unconfirmed_dates(self.kind, options)

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        queries = [self._query(search) for search in searches]
        body = queries if len(queries) > 1 else queries[0]
        return wire.post(f"{self.base_url}/search", {"x-api-key": key} if key else {}, body)

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found | Failure] | Failure:
        data = load_json(reply.body)
        if isinstance(data, list):
            return [self._item(item) for item in wire.in_order(wire.objects(data), searches)]
        item = self._item(data)
        if isinstance(item, Failure):
            return item
        wire.in_order([data], searches)
        return [item]

    def classify(self, reply: Reply) -> Failure:
        return _refined(super().classify(reply))

    def _query(self, search: Search) -> dict[str, Any]:
        options = search.options
        return self.settings.params | wire.given(
            q=wire.with_sites(search.text, options),
            num=self.per_page(options),
            page=search.page and search.page + 1,
            gl=options.country.lower(),
            hl=options.language,
            tbs=wire.google_dates(options),
        )

    def _item(self, item: Any) -> Found | Failure:
        if isinstance(wire.dig(item, "organic"), list):
            hits = wire.hits(wire.objects(item, "organic"), "link", "snippet", "date")
            return Found(hits, wire.credits(self, item.get("credits"), _CREDIT_USD), more=bool(hits))
        status = wire.dig(item, "statusCode")
        if type(status) is int and status >= 400:
            return _refined(by_status(status, f"HTTP {status}: {words(item)}"))
        return _refined(Failure("bad_response", str(wire.no_results(item, "organic"))))


def _refined(failure: Failure) -> Failure:
    said = failure.message.lower()
    if "not enough credits" in said:
        return replace(failure, kind="quota")
    if "query pattern not allowed" in said:
        return replace(failure, kind="rejected", specific=True)
    return failure
