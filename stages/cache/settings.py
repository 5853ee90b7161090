"""The `[cache]` table, and how long an answer stays fresh."""

import re
from typing import Annotated

from msgspec import Meta, Struct

MINUTE, HOUR, DAY = 60, 3600, 86400
Lifetime = Annotated[float, Meta(ge=0, le=100 * 366 * DAY)]


class Rule(Struct, frozen=True, forbid_unknown_fields=True):
    match: str  # a regular expression, searched for in the query, ignoring case
    ttl: Lifetime

    def __post_init__(self) -> None:
        try:
            re.compile(self.match)
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"{self.match!r} is not a regular expression ({error})") from None


def _words(words: str, ttl: float) -> Rule:
    return Rule(rf"\b(?:{words})\b", ttl)


# The most volatile first: "history of the gold price today" is about today.
BUILT_IN_RULES = (
    _words(
        "today|tonight|tomorrow|yesterday|now|latest|breaking|live|current(?:ly)?|news|weather|forecast|"
        "scores?|prices?|stocks?|ticker|exchange rate|this (?:morning|week)",
        10 * MINUTE,
    ),
    Rule(r"\$[a-z]{1,5}\b|\b(?:nasdaq|nyse|btc|eth)\b|(?-i:\b[A-Z]{3}/[A-Z]{3}\b|^[A-Z]{2,5}$)", 10 * MINUTE),
    _words("company|inc|ltd|gmbh|ceo|funding|revenue|earnings|careers|jobs|pricing|reviews?", 12 * HOUR),
    _words("docs|documentation|api|tutorial|reference|manual|install|how to", 3 * DAY),
    _words(
        "history|historical|definition|define|meaning|etymology|biography|invented|who was|when was", 30 * DAY
    ),
)


class CacheSettings(Struct, frozen=True, forbid_unknown_fields=True):
    enabled: bool = True
    max_mb: Annotated[float, Meta(ge=1, le=1e9)] = 1024
    ttl: Lifetime = DAY  # where no rule matches
    page_ttl: Lifetime = DAY
    rules: tuple[Rule, ...] = ()  # tried in order, before the built-in ones
    built_in_rules: bool = True


class Freshness:
    def __init__(self, settings: CacheSettings) -> None:
        rules = settings.rules + (BUILT_IN_RULES if settings.built_in_rules else ())
        self._rules = [(re.compile(rule.match, re.IGNORECASE).search, rule.ttl) for rule in rules]
        self._default = settings.ttl

    def ttl(self, text: str) -> float:
        for search, ttl in self._rules:
            if search(text):
                return ttl
        return self._default
