"""Linkup search."""

from collections.abc import Sequence

from querymill.stages.fetch.providers import fitting, wire
from querymill.stages.fetch.providers.base import Found, Profile, Provider, RawHit, Reply, Request, Search
from querymill.stages.fetch.providers.failures import ErrorRule, error_body
from querymill.stages.text import load_json


class Linkup(Provider):
    kind = "linkup"
    honours = wire.DOMAINS | wire.DATES | {"type"}
    types = ("flash", "fast", "standard", "deep")
    type_param = "depth"
    slow_types = ("deep",)
    site_lists = fitting.SiteLists(most_included=100, most_excluded=100)
    conflicts = (fitting.NO_SINGLE_DAY,)
    beside_hits = ()
    # An empty account is a 429 too.
    error_rules = (
        ErrorRule("quota", code="INSUFFICIENT_FUNDS_CREDITS"),
        ErrorRule("quota", code="EXCEED_BUDGET_LIMIT"),
    )
    profile = Profile(
        base_url="https://api.linkup.so", key_envs=("LINKUP_API_KEY",), rate="10/s", shared_limit=True
    )

    def price(self, search: Search) -> float:
        return 0.05 if self.search_type(search.options) == "deep" else 0.005

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        options = self.fitted(searches[0].options)
        body = self.settings.params | wire.given(
            q=searches[0].text,
            depth=self.search_type(options) or "standard",
            outputType="searchResults",
            maxResults=self.count(options),
            includeDomains=options.include_domains,
            excludeDomains=options.exclude_domains,
            fromDate=options.start_date,
            toDate=options.end_date,
        )
        return self.post("/v1/search", key, body)

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found]:
        results = [
            hit for hit in wire.objects(load_json(reply.body), "results") if hit.get("type") != "image"
        ]
        return [Found([RawHit(hit.get("url"), hit.get("name"), hit.get("content")) for hit in results])]

    def declares_empty(self, reply: Reply) -> bool:
        return bool(wire.pick(error_body(reply.body), "error.code") == "SEARCH_QUERY_NO_RESULT")
