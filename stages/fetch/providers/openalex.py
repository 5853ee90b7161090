"""OpenAlex: scholarly works. It needs no key, and a free one gives ten times the daily allowance."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from querymill.stages.fetch.providers import wire
from querymill.stages.fetch.providers.base import (
    Found,
    Profile,
    Provider,
    ProviderSettings,
    RawHit,
    Reply,
    Request,
    Search,
)
from querymill.stages.fetch.providers.failures import ErrorRule
from querymill.stages.text import load_json

# Whole records are large.
_FIELDS = (
    "id,doi,title,publication_year,publication_date,authorships,primary_location,"
    "abstract_inverted_index,relevance_score"
)
_SYNTAX = re.compile(r"[?*|~\\]|(?<![^\s(\"])!+")  # which it refuses, or would obey, in ordinary text
_OPERATOR = re.compile(r"\b(AND|OR|NOT)\b")


class OpenAlex(Provider):
    kind = "openalex"
    honours = wire.DATES
    max_results = 10_000
    page_size = 100
    max_query_length = 1500
    list_price = 0.001  # counted within the day's free allowance too, as every provider's free credit is
    charge_path = "meta.cost_usd"
    beside_hits = ("group_by",)
    # Both come as a 429.
    error_rules = (
        ErrorRule("quota", says="insufficient budget"),
        ErrorRule("misconfigured", says="plan upgrade required", advice="Take that filter out of `params`."),
    )
    profile = Profile(
        base_url="https://api.openalex.org",
        key_envs=("OPENALEX_API_KEY",),
        needs_key=False,
        rate="10/s",
        concurrency=10,
        note="With no key it allows 100 searches a day, and bills nothing. A free key allows 1,000.",
    )

    def __init__(self, settings: ProviderSettings) -> None:
        super().__init__(settings)
        if not self.keyless:
            note = "The first 1,000 searches ($1) of each day are free. More need prepaid credit."
            self.profile = replace(self.profile, rate="30/s", concurrency=30, note=note)

    def refuse(self, search: Search) -> str | None:
        if not any(map(str.isalnum, search.text)):
            return "the query has no words, and openalex would match everything"
        return super().refuse(search)

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        search, options, params = searches[0], searches[0].options, self.settings.params
        days = wire.given(from_publication_date=options.start_date, to_publication_date=options.end_date)
        asked = wire.given(
            search=_searchable(search.text),
            per_page=self.per_page(options),
            page=search.page and search.page + 1,
            filter=wire.filters(params.get("filter"), days),
        )
        return self.get("/works", key, {"select": _FIELDS} | params | asked)

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found]:
        search, data = searches[0], load_json(reply.body)
        hits = [_hit(work) for work in wire.objects(data, "results")]
        seen = search.page * self.per_page(search.options) + len(hits)
        more = bool(hits) and seen < (wire.amount(wire.pick(data, "meta.count")) or 0)
        return [Found(hits, self.charge(search, data), more, offered=more)]


def _searchable(text: str) -> str:
    """The text without what would be read as syntax by accident. Paired quotes and AND, OR and NOT stay."""
    text = _SYNTAX.sub(" ", text)
    if text.count('"') % 2:
        text = text.replace('"', " ")
    if text.count("(") != text.count(")"):
        text = text.replace("(", " ").replace(")", " ")
    if text.isupper():  # a title in capitals
        text = _OPERATOR.sub(lambda word: word[0].lower(), text)
    return " ".join(text.split())


def _hit(work: dict[str, Any]) -> RawHit:
    authors = wire.items(work, "authorships.*.author.display_name")
    venue = wire.pick(work, "primary_location.source.display_name")
    return RawHit(
        work.get("doi") or work.get("id"),
        wire.plain_text(work.get("title") or work.get("display_name")),
        _abstract(wire.table(work, "abstract_inverted_index")),
        published=work.get("publication_date"),
        score=work.get("relevance_score"),
        id=work.get("id"),
        extra=wire.paper(work.get("doi"), work.get("publication_year"), authors, venue),
    )


def _abstract(index: dict[str, Any]) -> str | None:
    """It comes as the places at which each word stands."""
    words = {at: word for word, places in index.items() for at in wire.items(places, ".") if type(at) is int}
    return " ".join(words[at] for at in sorted(words)) or None
