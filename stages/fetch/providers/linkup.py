"""Linkup search."""

from collections.abc import Sequence

from querymill.stages.fetch.providers import wire
from querymill.stages.fetch.providers.base import Found, Profile, RawHit, Reply, Request, Search
from querymill.stages.fetch.providers.builtin import BuiltIn, Meaning
from querymill.stages.fetch.providers.failures import error_body
from querymill.stages.text import load_json


class Linkup(BuiltIn):
    kind = "linkup"
    honours = wire.DOMAINS | wire.DATES | {"type"}
    types = ("flash", "fast", "standard", "deep")
    type_param = "depth"
    # An empty account is a 429 too.
    meanings = (
        Meaning("quota", code="INSUFFICIENT_FUNDS_CREDITS"),
        Meaning("quota", code="EXCEED_BUDGET_LIMIT"),
    )
    profile = Profile(
        base_url="https://api.linkup.so", key_envs=("LINKUP_API_KEY",), rate="10/s", shared_limit=True
    )

    def price(self, search: Search) -> float:
        return 0.05 if self._type(search.options) == "deep" else 0.005

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        options = self.fitted(searches[0].options)
        body = self.settings.params | wire.given(
            q=searches[0].text,
            depth=self._type(options) or "standard",
            outputType="searchResults",
            maxResults=self.count(options),
            includeDomains=options.include_domains,
            excludeDomains=options.exclude_domains,
            fromDate=options.start_date,
            toDate=options.end_date,
        )
        return self._post("/v1/search", key, body)

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found]:
        results = [
            hit for hit in wire.objects(load_json(reply.body), "results") if hit.get("type") != "image"
        ]
        return [Found([RawHit(hit.get("url"), hit.get("name"), hit.get("content")) for hit in results])]

    def declares_empty(self, reply: Reply) -> bool:
        return bool(wire.dig(error_body(reply.body), "error", "code") == "SEARCH_QUERY_NO_RESULT")
