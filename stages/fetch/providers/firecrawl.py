"""Firecrawl: search, and scraping of single pages."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from querymill.stages.fetch.providers import fitting, wire
from querymill.stages.fetch.providers.base import Found, Profile, Provider, RawHit, Reply, Request, Search
from querymill.stages.fetch.providers.failures import ErrorRule, error_body, page_failure, words
from querymill.stages.fetch.providers.fitting import SiteLists
from querymill.stages.fetch.providers.wire import FeatureBlock
from querymill.stages.fetch.retry import RetrySettings
from querymill.stages.records import Failure
from querymill.stages.text import load_json

_CREDIT_USD = 0.0008
_BLOCKS = (FeatureBlock("news", "data.news"),)
_SHARE_OF_TIMEOUT = 0.8  # so that it gives up, unbilled, while we still listen
_WAIT = re.compile(rb"retry after (\d{1,6})s", re.IGNORECASE)


class _FirecrawlService(Provider):
    profile = Profile(
        base_url="https://api.firecrawl.dev/v2",
        key_envs=("FIRECRAWL_API_KEY",),
        lowest_rate="10/min",
        shared_limit=True,
    )

    def classify(self, reply: Reply) -> Failure:
        failure = super().classify(reply)
        if reply.status == 429 and (wait := _WAIT.search(reply.body)):
            return replace(failure, retry_after=float(wait[1]))
        return failure


class FirecrawlScrape(_FirecrawlService):
    kind = "firecrawl-scrape"
    searches = False
    list_price = _CREDIT_USD
    # The free plan's browsers. Scrapes past a plan's number queue there, and use up their time.
    profile = replace(_FirecrawlService.profile, concurrency=2)
    error_rules = (
        ErrorRule("timeout", (408,), specific=True),
        ErrorRule("rejected", (403,), specific=True),  # a site that it will not scrape; a bad key is a 401
    )

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        wait_ms = (searches[0].timeout_s or RetrySettings().timeout) * 1000
        body = {"url": searches[0].text, "formats": ["markdown"], "onlyMainContent": True}
        body["timeout"] = min(max(int(wait_ms * _SHARE_OF_TIMEOUT), 1000), 300_000)
        return self.post("/scrape", key, body)

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found | Failure]:
        data = load_json(reply.body)
        if _blames_page(data):
            return [page_failure(data)]
        if not isinstance(page := wire.pick(data, "data"), dict):
            raise ValueError(f"the reply has no page: {words(data)}")
        about = page["metadata"] if isinstance(page.get("metadata"), dict) else {}
        cost = wire.amount(about.get("creditsUsed"), _CREDIT_USD) or _CREDIT_USD
        if type(status := about.get("statusCode")) is int and status >= 400:
            return [page_failure(f"the page gave HTTP {status}", cost_usd=cost)]
        title, published = about.get("title"), about.get("publishedTime")
        return [
            Found([RawHit(searches[0].text, title, text=page.get("markdown"), published=published)], cost)
        ]

    def classify(self, reply: Reply) -> Failure:
        failure = super().classify(reply)
        if reply.status == 500 and _blames_page(error_body(reply.body)):
            return page_failure(failure.message)
        return failure


class Firecrawl(_FirecrawlService):
    kind = "firecrawl"
    reader = FirecrawlScrape
    honours = wire.DOMAINS | wire.DATES | {"country", "location"}
    site_lists = SiteLists(one_list=True)
    max_results = 100
    billed_page = 10
    max_query_length = 500
    charge_path, credit_usd = "creditsUsed", _CREDIT_USD
    beside_hits = ()
    result_params = (("sources", (["web"], ["news"], ["web", "news"], ["news", "web"])),)

    def price(self, search: Search) -> float:
        return 2 * _CREDIT_USD * max(-(-self.count(search.options) // 10), 1)

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        options = self.fitted(searches[0].options)
        body = self.settings.params | wire.given(
            query=searches[0].text,
            limit=self.count(options),
            includeDomains=options.include_domains,
            excludeDomains=options.exclude_domains,
            tbs=fitting.google_dates(options),
            country=options.country,
            location=options.location,
        )
        return self.post("/search", key, body)

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found]:
        data = load_json(reply.body)
        if wire.pick(data, "success") is False or not isinstance(wire.pick(data, "data"), dict):
            raise ValueError(wire.no_results(data, "data.web"))
        path, results = wire.first_list(data, "data.web", "data.news")
        hits = wire.hits(
            results, "url", "description" if path == "data.web" else "snippet", "date", "markdown"
        )
        cost = self.charge(searches[0], data)
        warnings, features = self.notices(data.get("warning")), wire.features(data, _BLOCKS, path)
        return [Found(hits, cost, warnings=warnings, features=features)]


def _blames_page(data: object) -> bool:
    return words(wire.pick(data, "code")).startswith("SCRAPE_")
