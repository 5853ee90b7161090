"""Perplexity Search. Its list of queries gives one merged answer, so each is sent alone."""

from collections.abc import Sequence

from querymill.stages.fetch.providers import fitting, wire
from querymill.stages.fetch.providers.base import Found, Profile, Provider, Reply, Request, Search
from querymill.stages.fetch.providers.failures import ErrorRule
from querymill.stages.fetch.providers.fitting import SiteLists
from querymill.stages.text import load_json

_MAX_QUERY_BYTES = 8192


class Perplexity(Provider):
    kind = "perplexity"
    honours = wire.DOMAINS | wire.DATES | {"type", "country", "language"}
    max_results = 20
    beside_hits = ()
    types = ("web", "fast", "people")
    type_param = "search_type"
    site_lists = SiteLists(most_included=20, most_excluded=20, one_list=True)
    error_rules = (ErrorRule("quota", code="insufficient_quota"),)
    profile = Profile(base_url="https://api.perplexity.ai", key_envs=("PERPLEXITY_API_KEY",), rate="50/s")

    def price(self, search: Search) -> float:
        return 0.001 if self.search_type(search.options) == "fast" else 0.005

    def refuse(self, search: Search) -> str | None:
        if not self.settings.max_query_length and (size := len(search.text.encode())) > _MAX_QUERY_BYTES:
            return f"the query has {size} bytes, and perplexity takes at most {_MAX_QUERY_BYTES}"
        return super().refuse(search)

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        options = self.fitted(searches[0].options)
        body = self.settings.params | wire.given(
            query=searches[0].text,
            max_results=self.count(options),
            search_type=self.search_type(options),
            search_domain_filter=options.include_domains or [f"-{name}" for name in options.exclude_domains],
            search_after_date_filter=options.start_date and f"{options.start_date:%m/%d/%Y}",
            search_before_date_filter=options.end_date and f"{options.end_date:%m/%d/%Y}",
            country=options.country,
            search_language_filter=options.language and [fitting.primary(options.language)],
        )
        return self.post("/search", key, body)

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found]:
        return [Found(wire.hits(wire.objects(load_json(reply.body), "results"), "url", "snippet", "date"))]
