"""Brave web search."""

import re
from collections.abc import Sequence

from querymill.stages.fetch.providers import fitting, wire
from querymill.stages.fetch.providers.base import Found, Profile, Provider, Reply, Request, Search
from querymill.stages.fetch.providers.failures import ErrorRule
from querymill.stages.fetch.providers.fitting import Codes, Conflict, SiteLists, without
from querymill.stages.fetch.providers.wire import FeatureBlock
from querymill.stages.records import Failure, Options
from querymill.stages.text import load_json

_MAX_WORDS = 75
_EMPHASIS = re.compile("</?strong>")  # the only tag that it adds
_HIT_LISTS = ("web.results", "news.results", "videos.results", "discussions.results")
_BLOCKS = (
    FeatureBlock("people_also_ask", "faq.results", "question", "answer"),
    FeatureBlock(
        "knowledge_panel", "infobox.results", text=("long_desc", "description"), url=("website_url", "url")
    ),
    FeatureBlock("local", "locations.results", text=("postal_address.displayAddress", "description")),
    FeatureBlock("news", "news.results"),
    FeatureBlock("corrected_query", "query.altered"),
)


class Brave(Provider):
    kind = "brave"
    honours = wire.DOMAINS | wire.DATES | {"country", "language", "location"}
    max_results = 200
    page_size = billed_page = 20
    max_query_length = 600
    list_price = 0.005
    key_header = "x-subscription-token"
    closed_lists = (
        ("country", Codes(fitting.MARKETS, otherwise="ALL")),  # its default is the US
        ("language", Codes(fitting.MARKET_LANGUAGES, fitting.MARKET_ALIASES | {"ja": "jp", "jp": "jp"})),
    )
    conflicts = (
        Conflict(
            lambda options, _: fitting.in_ascii(options.location) is None,
            "takes a location only in ASCII letters; it is ignored",
            without("location"),
        ),
    )
    site_lists = SiteLists("both")
    beside_hits = wire.paths_of(_BLOCKS, "mixed")
    # A bad key is a 422 and a spent quota a 429, so the code decides and the status does not.
    error_rules = (
        ErrorRule("rate_limited", code="RATE_LIMITED"),
        ErrorRule("quota", code="QUOTA_LIMITED"),
        ErrorRule("quota", code="USAGE_LIMIT_EXCEEDED"),
        ErrorRule("auth", code="SUBSCRIPTION_TOKEN_INVALID"),
    )
    profile = Profile(
        base_url="https://api.search.brave.com",
        key_envs=("BRAVE_API_KEY", "BRAVE_SEARCH_API_KEY"),
        lowest_rate="1/s",
    )

    def refuse(self, search: Search) -> str | None:
        if not self.settings.max_query_length and (count := len(search.text.split())) > _MAX_WORDS:
            return f"the query has {count} words, and brave takes at most {_MAX_WORDS}"
        return super().refuse(search)

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        options = self.fitted(searches[0].options)
        params = {"text_decorations": False, **self.settings.params}
        params |= wire.given(
            q=_with_sites(searches[0]),
            count=self.per_page(options),
            offset=searches[0].page,
            country=options.country,
            search_lang=options.language,
            freshness=fitting.date_range(options),
        )
        request = self.get("/res/v1/web/search", key, params)
        request.headers |= _place_headers(searches[0].options) if options.location else {}
        return request

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found] | Failure:
        data = load_json(reply.body)
        if any(rule.code == wire.pick(data, "error.code") for rule in self.error_rules):
            return self.classify(reply)
        # It leaves "web" out when it finds nothing, so the rest must show that this is an answer.
        is_answer = wire.pick(data, "type") == "search" or isinstance(wire.pick(data, "query"), dict)
        if wire.pick(data, "web") is not None or not is_answer:
            wire.objects(data, "web.results")
        path, results = wire.first_list(data, *_HIT_LISTS)
        hits = wire.hits(results, "url", "description", "page_age")
        next_page = bool(hits) and wire.pick(data, "query.more_results_available")
        warnings = fitting.sites_left_out(
            self.kind, searches[0].text, searches[0].options, _with_sites(searches[0])
        )
        features = wire.features(data, _BLOCKS, path)
        for hit in hits:
            hit.title, hit.snippet = _plain(hit.title), _plain(hit.snippet)
        for feature in features:
            feature.title, feature.text = _plain(feature.title), _plain(feature.text)
        more, echo = next_page is not False, wire.pick(data, "query.original")
        return [Found(hits, None, more, warnings, features, offered=next_page is True, echo=echo)]


def _plain(value: object) -> object:
    return wire.plain_text(value, _EMPHASIS)


def _with_sites(search: Search) -> str:
    return fitting.with_sites(search.text, search.options, max_length=400, max_words=50)


def _place_headers(options: Options) -> dict[str, str]:
    """From "City, State, Country", of which the last two are optional."""
    parts = [part.strip() for part in (fitting.in_ascii(options.location) or "").split(",")]
    country = fitting.country_codes().get(parts[-1].lower())
    # In "Atlanta, Georgia" with the country US, the last part is a state.
    if country and options.country in ("", country):
        parts.pop()
    city, state = (parts[0] if parts else ""), (parts[-1] if len(parts) > 1 else "")
    state_header = "x-loc-state" if len(state) <= 3 else "x-loc-state-name"
    return wire.given(
        **{"x-loc-city": city, state_header: state, "x-loc-country": options.country or country}
    )
