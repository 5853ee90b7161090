"""Tavily: search, and page extraction."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from querymill.stages.fetch.providers import wire
from querymill.stages.fetch.providers.base import Found, Profile, Reply, Request, Search
from querymill.stages.fetch.providers.builtin import BuiltIn, Meaning
from querymill.stages.fetch.providers.failures import page_failure
from querymill.stages.records import Failure, Options
from querymill.stages.text import load_json

_CREDIT_USD = 0.008
_PAGE_USD = _CREDIT_USD / 5
# Where the time zone database spells a country in a way of its own.
_COUNTRIES = {
    "GB": "united kingdom",
    "KR": "south korea",
    "KP": "north korea",
    "MM": "myanmar",
    "CG": "congo",
    "CF": "central african republic",
}


class _TavilyService(BuiltIn):
    profile = Profile(base_url="https://api.tavily.com", key_envs=("TAVILY_API_KEY",), shared_limit=True)
    meanings = (Meaning("quota", (432, 433)), Meaning("overloaded", (434,)))


class TavilyExtract(_TavilyService):
    kind = "tavily-extract"
    searches = False
    list_price = _PAGE_USD
    profile = replace(_TavilyService.profile, max_batch=20, batch_size=5, limit_counts="requests")

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        urls = list(dict.fromkeys(search.text for search in searches))
        return self._post("/extract", key, {"urls": urls, "format": "markdown"})

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found | Failure]:
        data = load_json(reply.body)
        pages = {wire.page_name(page.get("url")): page for page in wire.objects(data, "results")}
        failed = wire.objects(data, "failed_results") if data.get("failed_results") else []
        errors = {wire.page_name(page.get("url")): page.get("error") for page in failed}
        items: list[Found | Failure] = []
        for search in searches:
            name = wire.page_name(search.text)
            if page := pages.get(name):
                title, text = page.get("title"), page.get("raw_content")
                items.append(wire.page_read(search.text, title, text, None, _PAGE_USD))
            else:
                items.append(page_failure(errors.get(name, "the reply leaves this page out")))
        return items


class Tavily(_TavilyService):
    kind = "tavily"
    reader = TavilyExtract
    honours = wire.DOMAINS | wire.DATES | {"type", "country", "language"}
    max_results = 20
    max_query_length = 400
    types = ("basic", "advanced", "fast", "ultra-fast")

    def price(self, search: Search) -> float:
        return _CREDIT_USD * (2 if self._depth(search.options) == "advanced" else 1)

    def warnings(self, options: Options) -> list[str]:
        found = super().warnings(options)
        if options.country and not _country_name(options.country):
            found.append(f'tavily has no name for country "{options.country}"; it is ignored')
        return found

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        options = searches[0].options
        body = {"include_usage": True, "include_published_date": True, **self.settings.params}
        body |= wire.given(
            query=searches[0].text,
            max_results=self.count(options),
            search_depth=self._depth(options),
            # Validation applies both lists whole. Part of an allow-list would lose the other part's hits.
            include_domains=options.include_domains if len(options.include_domains) <= 300 else (),
            exclude_domains=options.exclude_domains[:150],
            start_date=options.start_date,
            end_date=options.end_date,
            country=options.country and _country_name(options.country),
            language=wire.primary(options.language),
        )
        return self._post("/search", key, body)

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found]:
        data = load_json(reply.body)
        hits = wire.hits(wire.objects(data, "results"), "url", "content", "published_date", "raw_content")
        return [Found(hits, wire.credits(self, wire.dig(data, "usage", "credits"), _CREDIT_USD))]

    def _depth(self, options: Options) -> object:
        return options.type if options.type in self.types else self.settings.params.get("search_depth")


def _country_name(code: str) -> str | None:
    from pytz import country_names  # type: ignore[import-untyped]

    name: str = _COUNTRIES.get(code) or country_names.get(code, "").lower().replace("&", "and")
    return name if re.fullmatch("[a-z ]+", name) else None
