"""The `[cache]` table, and how long an answer stays fresh."""

import re
from itertools import pairwise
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


# Where several apply the shortest wins: "history of the gold price today" is about today.
_BUILT_IN = {
    10 * MINUTE: "today tonight tomorrow yesterday now latest breaking live current currently news weather "
    "forecast score scores price prices stock stocks ticker nasdaq nyse btc eth "
    "exchange_rate this_morning this_week",
    12 * HOUR: "company inc ltd gmbh ceo funding revenue earnings careers jobs pricing review reviews",
    3 * DAY: "docs documentation api tutorial reference manual install how_to",
    30 * DAY: "history historical definition define meaning etymology biography invented who_was when_was",
}
_TTL_OF = {word: ttl for ttl, words in _BUILT_IN.items() for word in words.split()}
_WORD = re.compile(r"[^\W_]+")
_TICKER = re.compile(r"\$[A-Za-z]{1,5}\b|[A-Z]{3}/[A-Z]{3}\b|\A[A-Z]{2,5}\Z")


class CacheSettings(Struct, frozen=True, forbid_unknown_fields=True):
    enabled: bool = True
    max_mb: Annotated[float, Meta(ge=1, le=1e9)] = 1024
    ttl: Lifetime = DAY  # where no rule matches
    page_ttl: Lifetime = DAY
    rules: tuple[Rule, ...] = ()  # tried in order, before the built-in ones
    built_in_rules: bool = True


class Freshness:
    def __init__(self, settings: CacheSettings) -> None:
        self._rules = [(re.compile(rule.match, re.IGNORECASE).search, rule.ttl) for rule in settings.rules]
        self._settings = settings

    def ttl(self, text: str) -> float:
        for search, ttl in self._rules:
            if search(text):
                return ttl
        if not self._settings.built_in_rules:
            return self._settings.ttl
        if _TICKER.search(text):
            return min(_BUILT_IN)
        words = _WORD.findall(text.lower())
        found = _TTL_OF.keys() & (*words, *map("_".join, pairwise(words)))
        return min(map(_TTL_OF.__getitem__, found), default=self._settings.ttl)
