"""Exa: search, and page contents by hit id or URL."""

from collections.abc import Sequence

from msgspec.structs import replace

from querymill.stages.fetch.providers import wire
from querymill.stages.fetch.providers.base import Found, Profile, Provider, Reply, Request, Search
from querymill.stages.fetch.providers.failures import ErrorRule, page_failure, words
from querymill.stages.fetch.providers.fitting import Conflict, SiteLists, without
from querymill.stages.records import Failure, FailureKind, Options
from querymill.stages.text import load_json

_EXTRA_RESULT_USD = 0.001
# Estimates, at the top of the published range. The reply states the real cost.
_SEARCH_USD = (
    {"lite": 0.004}
    | dict.fromkeys(("auto", "fast", "instant", "neural", "keyword"), 0.007)
    | dict.fromkeys(("deep", "deep-lite", "deep-reasoning"), 0.015)
)
_SUCCESSORS = {
    "fast": "lite",
    "instant": "lite",
    "deep-reasoning": "deep",
    "neural": "auto",
    "keyword": "auto",
}
_WORTH_A_RETRY: dict[str, FailureKind] = {
    "CRAWL_TIMEOUT": "timeout",
    "CRAWL_LIVECRAWL_TIMEOUT": "timeout",
    "CRAWL_UNKNOWN_ERROR": "server",
}


class _ExaService(Provider):
    profile = Profile(
        base_url="https://api.exa.ai", key_envs=("EXA_API_KEY",), rate="10/s", shared_limit=True
    )
    key_header = "x-api-key"
    charge_path = "costDollars.total"
    error_rules = (
        ErrorRule("rejected", code="PROHIBITED_CONTENT", specific=True),
        ErrorRule("rejected", code="FEATURE_DISABLED"),  # one row's options can cause it, so the key is kept
        ErrorRule("auth", code="X402_PAYMENT_REQUIRED"),  # no key arrived
    )


class ExaContents(_ExaService):
    kind = "exa-contents"
    searches = False
    list_price = 0.001
    profile = replace(_ExaService.profile, rate="100/s", max_batch=100, batch_size=10)

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        # `ids` takes URLs too, and the two fields cannot be sent together.
        field = "ids" if any(search.ref for search in searches) else "urls"
        names = list(dict.fromkeys(search.ref or search.text for search in searches))
        return self.post("/contents", key, {field: names, "text": True})

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found | Failure]:
        data = load_json(reply.body)
        results = wire.objects(data, "results")
        pages = {wire.page_name(page.get(field)): page for field in ("url", "id") for page in results}
        statuses = wire.objects(data, "statuses") if data.get("statuses") else []
        errors = {wire.page_name(item.get("id")): item.get("error") for item in statuses}
        total = self.charge(searches[0], data)
        cost = total / len(results) if total is not None and results else None
        items: list[Found | Failure] = []
        for search in searches:
            name = wire.page_name(search.ref or search.text)
            if page := pages.get(name) or pages.get(wire.page_name(search.text)):
                (hit,) = wire.hits([page], "url", "", "publishedDate", "text")
                items.append(Found([replace(hit, url=hit.url or search.text)], cost))
            else:
                tag = words(errors.get(name)) or "the reply leaves this page out"
                status = wire.pick(errors.get(name), "httpStatusCode")
                said = f"{tag} (the page gave HTTP {status})" if status else tag
                items.append(page_failure(said, retry=_WORTH_A_RETRY.get(tag)))
        return items


class Exa(_ExaService):
    kind = "exa"
    reader = ExaContents
    honours = wire.DOMAINS | wire.DATES | {"type", "country"}
    max_results = 100
    slow_types = ("deep", "deep-lite", "deep-reasoning")
    conflicts = (
        Conflict(
            lambda options, params: (
                (options.start_date or options.end_date) and params.get("category") in ("company", "people")
            ),
            "takes no start_date or end_date in the categories company and people; they are ignored",
            without("start_date", "end_date"),
        ),
        Conflict(
            lambda options, params: (
                (options.type or params.get("type")) == "lite"
                and "maxAgeHours" in wire.table(params, "contents")
            ),
            "refuses maxAgeHours with the type lite; take it out of params",
        ),
    )
    site_lists = SiteLists("included", most_included=1200, most_excluded=1200)
    beside_hits = ("output",)  # what a deep search cites

    def price(self, search: Search) -> float | None:
        price = _SEARCH_USD.get(self.search_type(search.options))
        return price and price + max(self.count(search.options) - 10, 0) * _EXTRA_RESULT_USD

    def warnings(self, options: Options) -> list[str]:
        found = super().warnings(options)
        if (name := self.search_type(options)) in _SUCCESSORS:
            found.append(f'Exa has retired type "{name}"; it is sent as given. Use "{_SUCCESSORS[name]}"')
        return found

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        options = self.fitted(searches[0].options)
        body = {"contents": {"highlights": True}, **self.settings.params, "query": searches[0].text}
        body |= wire.given(
            type=self.search_type(options),
            numResults=self.count(options),
            includeDomains=options.include_domains,
            excludeDomains=options.exclude_domains,
            startPublishedDate=options.start_date and f"{options.start_date}T00:00:00.000Z",
            endPublishedDate=options.end_date and f"{options.end_date}T23:59:59.999Z",
            userLocation=options.country,
        )
        return self.post("/search", key, body)

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found]:
        data = load_json(reply.body)
        results = wire.objects(data, "results")
        hits = wire.hits(results, "url", "highlights", "publishedDate", "text")
        for hit, result in zip(hits, results, strict=True):
            hit.snippet = hit.snippet or result.get("summary")
        notes = self.notices(data.get("warnings")) + self.notices(data.get("notices"))
        return [Found(hits, self.charge(searches[0], data), warnings=notes)]

    def search_type(self, options: Options) -> str:
        return options.type or str(self.settings.params.get("type") or "auto")
