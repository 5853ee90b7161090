"""Firecrawl: search, and scraping of single pages."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from querymill.stages.fetch.providers import wire
from querymill.stages.fetch.providers.base import Found, Profile, RawHit, Reply, Request, Search
from querymill.stages.fetch.providers.builtin import BuiltIn, Meaning
from querymill.stages.fetch.providers.failures import error_body, page_failure, words
from querymill.stages.records import Failure
from querymill.stages.text import load_json

_CREDIT_USD = 0.0008
_WAIT = re.compile(rb"retry after (\d{1,6})s", re.IGNORECASE)


class _FirecrawlService(BuiltIn):
    profile = Profile(
        base_url="https://api.firecrawl.dev/v2", key_envs=("FIRECRAWL_API_KEY",), shared_limit=True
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
    meanings = (
        Meaning("timeout", (408,), specific=True),
        Meaning("rejected", (403,), specific=True),  # a site that it will not scrape; a bad key is a 401
    )

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        body = {"url": searches[0].text, "formats": ["markdown"], "onlyMainContent": True}
        return self._post("/scrape", key, body)

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found | Failure]:
        data = load_json(reply.body)
        if _blames_page(data):
            return [page_failure(data)]
        if not isinstance(page := wire.dig(data, "data"), dict):
            raise ValueError(f"the reply has no page: {words(data)}")
        about = page["metadata"] if isinstance(page.get("metadata"), dict) else {}
        cost = wire.amount(about.get("creditsUsed"), _CREDIT_USD) or _CREDIT_USD
        if type(status := about.get("statusCode")) is int and status >= 400:
            return [page_failure(f"the page gave HTTP {status}", cost_usd=cost)]
        title, published = about.get("title"), about.get("publishedTime")
        return [wire.page_read(searches[0].text, title, page.get("markdown"), published, cost)]

    def classify(self, reply: Reply) -> Failure:
        failure = super().classify(reply)
        if reply.status == 500 and _blames_page(error_body(reply.body)):
            return page_failure(failure.message)
        return failure


class Firecrawl(_FirecrawlService):
    kind = "firecrawl"
    reader = FirecrawlScrape
    honours = wire.DOMAINS | wire.DATES | {"country"}
    max_results = 100
    max_query_length = 500

    def price(self, search: Search) -> float:
        return 2 * _CREDIT_USD * max(-(-self.count(search.options) // 10), 1)

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        options = searches[0].options
        body = self.settings.params | wire.given(
            query=searches[0].text,
            limit=self.count(options),
            includeDomains=options.include_domains,
            # Only one list may be sent. Validation applies the other.
            excludeDomains=() if options.include_domains else options.exclude_domains,
            tbs=wire.google_dates(options),
            country=options.country,
        )
        return self._post("/search", key, body)

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found]:
        data = load_json(reply.body)
        if wire.dig(data, "success") is False or not isinstance(wire.dig(data, "data"), dict):
            raise wire.no_results(data, "data.web")
        results = [] if data["data"].get("web") is None else wire.objects(data, "data", "web")
        hits = [
            RawHit(hit.get("url"), hit.get("title"), hit.get("description"), hit.get("markdown"))
            for hit in results
        ]
        warning = words(data.get("warning"))
        cost = wire.credits(self, data.get("creditsUsed"), _CREDIT_USD)
        return [Found(hits, cost, warnings=[f"firecrawl: {warning}"] if warning else ())]


def _blames_page(data: object) -> bool:
    return words(wire.dig(data, "code")).startswith("SCRAPE_")
