"""Tavily: search, and page extraction."""

from collections.abc import Sequence

from msgspec.structs import replace

from querymill.stages.fetch.providers import fitting, wire
from querymill.stages.fetch.providers.base import Found, Profile, Provider, RawHit, Reply, Request, Search
from querymill.stages.fetch.providers.failures import ErrorRule, page_failure
from querymill.stages.fetch.providers.fitting import Codes, Conflict, SiteLists, code_set, without
from querymill.stages.fetch.providers.wire import FeatureBlock
from querymill.stages.records import Failure
from querymill.stages.text import load_json

_CREDIT_USD = 0.008
_PAGE_USD = _CREDIT_USD / 5
_COUNTRIES = code_set(
    "AD AE AF AL AM AO AR AT AU AZ BA BB BD BE BF BG BH BI BJ BN BO BR BS BT BW BY BZ CA CF CG CH CL CM "
    "CN CO CR CU CV CY CZ DE DJ DK DO DZ EC EE EG ER ES ET FI FJ FR GA GB GE GH GM GN GQ GR GT HN HR HT "
    "HU ID IE IL IN IQ IR IS IT JM JO JP KE KG KH KM KP KR KW KZ LB LI LK LR LS LT LU LV LY MA MC MD ME "
    "MG MK ML MM MN MR MT MU MV MW MX MY MZ NA NE NG NI NL NO NP NZ OM PA PE PG PH PK PL PT PY QA RO RS "
    "RU RW SA SD SE SG SI SK SN SO SS SV SY TD TG TH TJ TM TN TR TT TW TZ UA UG US UY UZ VE VN YE ZA ZM "
    "ZW"
)
_BLOCKS = (
    FeatureBlock("answer_box", "answer", (), "."),
    FeatureBlock("related_search", "follow_up_questions"),
)


class _TavilyService(Provider):
    profile = Profile(
        base_url="https://api.tavily.com",
        key_envs=("TAVILY_API_KEY",),
        lowest_rate="100/min",
        shared_limit=True,
    )
    error_rules = (ErrorRule("quota", (432, 433)), ErrorRule("overloaded", (434,)))


class TavilyExtract(_TavilyService):
    kind = "tavily-extract"
    searches = False
    list_price = _PAGE_USD
    profile = replace(_TavilyService.profile, max_batch=20, batch_size=5, limit_counts="requests")

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        urls = list(dict.fromkeys(search.text for search in searches))
        return self.post("/extract", key, {"urls": urls, "format": "markdown"})

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found | Failure]:
        data = load_json(reply.body)
        pages = {wire.page_name(page.get("url")): page for page in wire.objects(data, "results")}
        failed = wire.objects(data, "failed_results") if data.get("failed_results") else []
        errors = {wire.page_name(page.get("url")): page.get("error") for page in failed}
        items: list[Found | Failure] = []
        for search in searches:
            name = wire.page_name(search.text)
            if page := pages.get(name):
                hit = RawHit(search.text, page.get("title"), text=page.get("raw_content"))
                items.append(Found([hit], _PAGE_USD))
            else:
                items.append(page_failure(errors.get(name, "the reply leaves this page out")))
        return items


class Tavily(_TavilyService):
    kind = "tavily"
    reader = TavilyExtract
    honours = wire.DOMAINS | wire.DATES | {"type", "country", "language"}
    max_results = 20
    max_query_length = 400
    charge_path, credit_usd = "usage.credits", _CREDIT_USD
    types = ("basic", "advanced", "fast", "ultra-fast")
    type_param = "search_depth"
    closed_lists = (("country", Codes(_COUNTRIES)),)
    conflicts = (
        Conflict(
            lambda options, params: (
                options.country and str(options.type or params.get("search_depth")).endswith("fast")
            ),
            "takes no country with the types fast and ultra-fast; the country is ignored",
            without("country"),
        ),
        fitting.NO_SINGLE_DAY,
    )
    site_lists = SiteLists(most_included=300, most_excluded=150)
    beside_hits = wire.paths_of(_BLOCKS, "images")

    def price(self, search: Search) -> float:
        return _CREDIT_USD * (2 if self.search_type(search.options) == "advanced" else 1)

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        options = self.fitted(searches[0].options)
        body = {"include_usage": True, "include_published_date": True, **self.settings.params}
        body |= wire.given(
            query=searches[0].text,
            max_results=self.count(options),
            search_depth=self.search_type(options),
            include_domains=options.include_domains,
            exclude_domains=options.exclude_domains,
            start_date=options.start_date,
            end_date=options.end_date,
            country=options.country and fitting.country_names()[options.country],
            language=fitting.primary(options.language),
        )
        return self.post("/search", key, body)

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found]:
        data = load_json(reply.body)
        hits = wire.hits(wire.objects(data, "results"), "url", "content", "published_date", "raw_content")
        cost, features = self.charge(searches[0], data), wire.features(data, _BLOCKS)
        return [Found(hits, cost, features=features, echo=data.get("query"))]
