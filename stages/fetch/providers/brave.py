"""Brave web search."""

from collections.abc import Sequence

from querymill.stages.fetch.providers import places, wire
from querymill.stages.fetch.providers.base import Found, Profile, Reply, Request, Search
from querymill.stages.fetch.providers.builtin import BuiltIn, Meaning
from querymill.stages.fetch.providers.features import FeatureBlock, paths_of, read_blocks
from querymill.stages.fetch.providers.fitting import Codes, Conflict, SiteLists, without
from querymill.stages.records import Failure, Options
from querymill.stages.text import load_json

_MAX_WORDS = 75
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


class Brave(BuiltIn):
    kind = "brave"
    honours = wire.DOMAINS | wire.DATES | {"country", "language", "location"}
    max_results = 200
    page_size = billed_page = 20
    max_query_length = 600
    list_price = 0.005
    key_header = "x-subscription-token"
    closed_lists = (
        ("country", Codes(places.MARKETS, otherwise="ALL")),  # its default is the US
        ("language", Codes(places.MARKET_LANGUAGES, places.MARKET_ALIASES | {"ja": "jp", "jp": "jp"})),
    )
    conflicts = (
        Conflict(
            lambda options, _: places.in_ascii(options.location) is None,
            "takes a location only in ASCII letters; it is ignored",
            without("location"),
        ),
    )
    site_lists = SiteLists("both")
    beside_hits = paths_of(_BLOCKS, "mixed")
    # A bad key is a 422 and a spent quota a 429, so the code decides and the status does not.
    meanings = (
        Meaning("rate_limited", code="RATE_LIMITED"),
        Meaning("quota", code="QUOTA_LIMITED"),
        Meaning("quota", code="USAGE_LIMIT_EXCEEDED"),
        Meaning("auth", code="SUBSCRIPTION_TOKEN_INVALID"),
    )
    profile = Profile(
        base_url="https://api.search.brave.com", key_envs=("BRAVE_API_KEY", "BRAVE_SEARCH_API_KEY")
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
            freshness=wire.date_range(options),
        )
        request = self._get("/res/v1/web/search", key, params)
        request.headers |= _place_headers(searches[0].options) if options.location else {}
        return request

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found] | Failure:
        data = load_json(reply.body)
        if any(meaning.code == wire.dig(data, "error", "code") for meaning in self.meanings):
            return self.classify(reply)
        # It leaves "web" out when it finds nothing, so the rest must show that this is an answer.
        declared = wire.dig(data, "type") == "search" or isinstance(wire.dig(data, "query"), dict)
        if wire.dig(data, "web") is not None or not declared:
            wire.objects(data, "web", "results")
        path, results = wire.first_list(data, *_HIT_LISTS)
        hits = wire.hits(results, "url", "description", "page_age")
        next_page = bool(hits) and wire.dig(data, "query", "more_results_available")
        warnings = wire.sites_left_out(self.kind, searches[0], _with_sites(searches[0]))
        features = read_blocks(data, _BLOCKS, path)
        return [Found(hits, None, next_page is not False, warnings, features, offered=next_page is True)]


def _with_sites(search: Search) -> str:
    return wire.with_sites(search.text, search.options, max_length=400, max_words=50)


def _place_headers(options: Options) -> dict[str, str]:
    """From "City, State, Country", of which the last two are optional."""
    parts = [part.strip() for part in (places.in_ascii(options.location) or "").split(",")]
    country = places.country_codes().get(parts[-1].lower())
    # In "Atlanta, Georgia" with the country US, the last part is a state.
    if country and options.country in ("", country):
        parts.pop()
    city, state = (parts[0] if parts else ""), (parts[-1] if len(parts) > 1 else "")
    state_header = "x-loc-state" if len(state) <= 3 else "x-loc-state-name"
    return wire.given(
        **{"x-loc-city": city, state_header: state, "x-loc-country": options.country or country}
    )
