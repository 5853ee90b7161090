"""Tavily: search, and page extraction."""

from collections.abc import Sequence
from datetime import date, timedelta

from msgspec.structs import replace

from querymill.stages.fetch.providers import wire
from querymill.stages.fetch.providers.base import Found, Profile, Reply, Request, Search
from querymill.stages.fetch.providers.builtin import BuiltIn, Meaning
from querymill.stages.fetch.providers.failures import page_failure
from querymill.stages.fetch.providers.features import FeatureBlock, paths_of, read_blocks
from querymill.stages.fetch.providers.fitting import Codes, Conflict, SiteLists, code_set, without
from querymill.stages.fetch.providers.places import country_names
from querymill.stages.records import Failure, Options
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


def _a_day_longer(options: Options) -> Options:
    assert options.end_date
    return replace(options, end_date=options.end_date + timedelta(days=1))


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
        Conflict(
            lambda options, _: options.start_date and options.start_date == options.end_date != date.max,
            "refuses a start_date equal to the end_date; the next day is sent as the end",
            _a_day_longer,
        ),
    )
    site_lists = SiteLists(most_included=300, most_excluded=150)
    beside_hits = paths_of(_BLOCKS, "images")

    def price(self, search: Search) -> float:
        return _CREDIT_USD * (2 if self._type(search.options) == "advanced" else 1)

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        options = self.fitted(searches[0].options)
        body = {"include_usage": True, "include_published_date": True, **self.settings.params}
        body |= wire.given(
            query=searches[0].text,
            max_results=self.count(options),
            search_depth=self._type(options),
            include_domains=options.include_domains,
            exclude_domains=options.exclude_domains,
            start_date=options.start_date,
            end_date=options.end_date,
            country=options.country and country_names()[options.country],
            language=wire.primary(options.language),
        )
        return self._post("/search", key, body)

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found]:
        data = load_json(reply.body)
        hits = wire.hits(wire.objects(data, "results"), "url", "content", "published_date", "raw_content")
        cost = wire.credits(self, wire.dig(data, "usage", "credits"), _CREDIT_USD)
        return [Found(hits, cost, features=read_blocks(data, _BLOCKS))]
