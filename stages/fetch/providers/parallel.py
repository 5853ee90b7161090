"""Parallel Search. Its list of queries gives one merged answer, so each is sent alone."""

from collections.abc import Sequence

from querymill.stages.fetch.providers import wire
from querymill.stages.fetch.providers.base import Found, Profile, Reply, Request, Search
from querymill.stages.fetch.providers.builtin import BuiltIn
from querymill.stages.fetch.providers.fitting import SiteLists
from querymill.stages.text import load_json

_EXTRA_RESULT_USD = 0.001


class Parallel(BuiltIn):
    kind = "parallel"
    honours = wire.DOMAINS | {"type", "country", "start_date"}
    max_results = 20
    key_header = "x-api-key"
    types = ("turbo", "fast", "basic", "advanced")
    type_param = "mode"
    site_lists = SiteLists("both", most_included=200, most_excluded=200, one_list=True)
    profile = Profile(base_url="https://api.parallel.ai", key_envs=("PARALLEL_API_KEY",), rate="600/min")

    def price(self, search: Search) -> float:
        price = 0.001 if self._type(search.options) in ("turbo", "fast") else 0.005
        return price + max(self.count(search.options) - 10, 0) * _EXTRA_RESULT_USD

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        options, params = self.fitted(searches[0].options), self.settings.params
        policy = wire.table(params, "advanced_settings", "source_policy") | wire.given(
            include_domains=options.include_domains,
            exclude_domains=options.exclude_domains,
            after_date=options.start_date,
        )
        advanced = wire.table(params, "advanced_settings") | wire.given(
            max_results=self.count(options), location=options.country.lower(), source_policy=policy
        )
        body = params | wire.given(
            search_queries=[searches[0].text], mode=self._type(options), advanced_settings=advanced
        )
        return self._post("/v1/search", key, body)

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found]:
        data = load_json(reply.body)
        hits = wire.hits(wire.objects(data, "results"), "url", "excerpts", "publish_date")
        return [Found(hits, warnings=self._notices(data.get("warnings")))]
