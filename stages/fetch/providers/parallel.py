"""Parallel Search. Its list of queries gives one merged answer, so each is sent alone."""

from collections.abc import Sequence

from querymill.stages.fetch.providers import wire
from querymill.stages.fetch.providers.base import Found, Profile, Provider, Reply, Request, Search
from querymill.stages.fetch.providers.fitting import SiteLists
from querymill.stages.text import load_json

_EXTRA_RESULT_USD = 0.001
_LONGEST_KEYWORDS = 200  # characters. A longer text is an `objective`


class Parallel(Provider):
    kind = "parallel"
    honours = wire.DOMAINS | {"type", "country", "start_date"}
    max_results = 20
    max_query_length = 5000
    beside_hits = ()
    key_header = "x-api-key"
    types = ("turbo", "fast", "basic", "advanced")
    type_param = "mode"
    site_lists = SiteLists("both", most_included=200, most_excluded=200, one_list=True)
    profile = Profile(base_url="https://api.parallel.ai", key_envs=("PARALLEL_API_KEY",), rate="600/min")

    def price(self, search: Search) -> float:
        return self._search_usd(search) + max(self.count(search.options) - 10, 0) * _EXTRA_RESULT_USD

    def charge(self, search: Search, data: object) -> float | None:
        """It states units, which are priced from the list unless `cost` is set."""
        if not isinstance(usage := wire.pick(data, "usage"), list) or not usage:
            return None
        if self.settings.cost is not None:
            return self.settings.cost
        total = 0.0
        for item in usage:
            usd = self._search_usd(search) if wire.pick(item, "name") == "sku_search" else _EXTRA_RESULT_USD
            total += wire.amount(wire.pick(item, "count"), usd) or 0
        return total

    def _search_usd(self, search: Search) -> float:
        return 0.001 if self.search_type(search.options) in ("turbo", "fast") else 0.005

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        options, params = self.fitted(searches[0].options), self.settings.params
        policy = wire.table(params, "advanced_settings.source_policy") | wire.given(
            include_domains=options.include_domains,
            exclude_domains=options.exclude_domains,
            after_date=options.start_date,
        )
        advanced = wire.table(params, "advanced_settings") | wire.given(
            max_results=self.count(options), location=options.country.lower(), source_policy=policy
        )
        keywords, objective = searches[0].text, ""
        if len(keywords) > _LONGEST_KEYWORDS:  # it requires keywords even beside an objective
            objective = f"{params.get('objective', '')}\n{keywords}".strip()
            keywords = keywords[: _LONGEST_KEYWORDS + 1].rpartition(" ")[0] or keywords[:_LONGEST_KEYWORDS]
        body = params | wire.given(
            search_queries=[keywords],
            objective=objective,
            mode=self.search_type(options),
            advanced_settings=advanced,
        )
        return self.post("/v1/search", key, body)

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found]:
        data = load_json(reply.body)
        hits = wire.hits(wire.objects(data, "results"), "url", "excerpts", "publish_date")
        return [Found(hits, self.charge(searches[0], data), warnings=self.notices(data.get("warnings")))]
