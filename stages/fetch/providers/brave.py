"""Brave web search."""

from collections.abc import Sequence
from datetime import UTC, date, datetime

from querymill.stages.fetch.providers import wire
from querymill.stages.fetch.providers.base import Found, Profile, Reply, Request, Search
from querymill.stages.fetch.providers.builtin import BuiltIn, Meaning
from querymill.stages.records import Failure, Options
from querymill.stages.text import load_json

_MAX_WORDS = 75
_REGIONAL = {"pt": "pt-br", "zh": "zh-hans", "zh-cn": "zh-hans", "zh-tw": "zh-hant"} | {
    name: name for name in ("en-gb", "pt-br", "pt-pt", "zh-hans", "zh-hant")
}


class Brave(BuiltIn):
    kind = "brave"
    honours = wire.DOMAINS | wire.DATES | {"country", "language"}
    max_results = 200
    page_size = 20
    max_query_length = 600
    list_price = 0.005
    key_header = "x-subscription-token"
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
        options = searches[0].options
        params = {"result_filter": "web", "text_decorations": False, **self.settings.params}
        params |= wire.given(
            q=wire.with_sites(searches[0].text, options, max_length=400, max_words=50),
            count=self.per_page(options),
            offset=searches[0].page,
            country=options.country,
            search_lang=_REGIONAL.get(options.language) or wire.primary(options.language),
            freshness=_freshness(options),
        )
        return self._get("/res/v1/web/search", key, params)

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found] | Failure:
        data = load_json(reply.body)
        if any(meaning.code == wire.dig(data, "error", "code") for meaning in self.meanings):
            return self.classify(reply)
        if wire.dig(data, "web") is None and (wire.dig(data, "type") == "search" or wire.dig(data, "query")):
            return [Found([])]
        hits = wire.hits(wire.objects(data, "web", "results"), "url", "description", "page_age")
        more = bool(hits) and wire.dig(data, "query", "more_results_available") is not False
        return [Found(hits, more=more)]


def _freshness(options: Options) -> str:
    """Brave's range needs both of its ends."""
    if not options.start_date and not options.end_date:
        return ""
    start = options.start_date or date(1900, 1, 1)
    return f"{start}to{options.end_date or max(start, datetime.now(UTC).date())}"
