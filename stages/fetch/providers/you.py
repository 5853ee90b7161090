"""You.com search."""

from collections.abc import Sequence

from querymill.stages.fetch.providers import fitting, wire
from querymill.stages.fetch.providers.base import Found, Profile, Provider, Reply, Request, Search
from querymill.stages.fetch.providers.fitting import Codes, SiteLists
from querymill.stages.fetch.providers.wire import FeatureBlock
from querymill.stages.text import load_json

_BLOCKS = (FeatureBlock("news", "results.news"),)


class You(Provider):
    kind = "you"
    honours = wire.DOMAINS | wire.DATES | {"country", "language"}
    max_results = 1000
    page_size = billed_page = 100
    beside_hits = ()
    list_price = 0.005
    key_header = "x-api-key"
    closed_lists = (
        ("country", Codes(fitting.MARKETS)),
        ("language", Codes(fitting.MARKET_LANGUAGES, fitting.MARKET_ALIASES)),
    )
    site_lists = SiteLists(most_included=500, most_excluded=500, one_list=True)
    profile = Profile(base_url="https://ydc-index.io", key_envs=("YDC_API_KEY",))

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        options = self.fitted(searches[0].options)
        body = self.settings.params | wire.given(
            query=searches[0].text,
            count=self.per_page(options),
            offset=searches[0].page,
            country=options.country,
            language=options.language.upper(),
            freshness=fitting.date_range(options),
            include_domains=options.include_domains,
            exclude_domains=options.exclude_domains,
        )
        return self.post("/v1/search", key, body)

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found]:
        data = load_json(reply.body)
        if not isinstance(wire.pick(data, "results"), dict):
            raise ValueError(wire.no_results(data, "results.web"))
        path, results = wire.first_list(data, "results.web", "results.news")
        hits = wire.hits(results, "url", "description", "page_age")
        for hit, result in zip(hits, results, strict=True):
            hit.snippet = hit.snippet or result.get("snippets") or wire.pick(result, "contents.highlights")
            hit.text = wire.pick(result, "contents.markdown")
        more = len(hits) >= self.per_page(searches[0].options) > 0
        return [Found(hits, more=more, features=wire.features(data, _BLOCKS, path))]
