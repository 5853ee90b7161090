"""The `[cache]` table, and how long an answer stays fresh."""

import math
import re
from itertools import pairwise
from typing import Annotated

from msgspec import Meta, Struct

MINUTE, HOUR, DAY = 60, 3600, 86400
Lifetime = Annotated[float, Meta(ge=0, le=100 * 366 * DAY)]
_UNITS = {"": 1, "s": 1, "m": MINUTE, "min": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}


def seconds(age: float | str) -> float:
    """An age given in seconds, or as in "90s", "30m", "6h", "2d" or "1w"."""
    if not isinstance(age, str):
        if age >= 0:
            return age
    elif (match := re.fullmatch(r"(\d+\.?\d*|\.\d+) *([a-z]*)", age.strip().lower())) and match[2] in _UNITS:
        return float(match[1]) * _UNITS[match[2]]
    raise ValueError(f'{age!r} is not an age. Give seconds, or a number and s, m, h, d or w, as in "6h"')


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
_FIRST_WORDS = {phrase.partition("_")[0] for phrase in _TTL_OF}
_WORD = re.compile(r"[^\W_]+")
_TICKER = re.compile(r"\$[A-Za-z]{1,5}\b|[A-Z]{3}/[A-Z]{3}\b|\A[A-Z]{2,5}\Z")


class CacheSettings(Struct, frozen=True, forbid_unknown_fields=True):
    enabled: bool = True
    max_mb: Annotated[float, Meta(ge=1, le=1e9)] = 1024
    ttl: Lifetime = DAY  # where no rule matches
    page_ttl: Lifetime = DAY
    rules: tuple[Rule, ...] = ()  # tried in order, before the built-in ones
    built_in_rules: bool = True
    max_age: float | str | None = None  # nothing older is used, however long it is kept

    def __post_init__(self) -> None:
        try:
            seconds(self.max_age or 0)
        except ValueError as error:
            raise ValueError(f"max_age: {error}") from None


class Freshness:
    def __init__(self, settings: CacheSettings) -> None:
        self._rules = [(re.compile(rule.match, re.IGNORECASE).search, rule.ttl) for rule in settings.rules]
        self._settings = settings
        self.max_age = math.inf if settings.max_age in (None, "") else seconds(settings.max_age or 0)

    def ttl(self, text: str) -> float:
        """How old an answer may be for this run to use it."""
        return min(self.lifetime(text), self.max_age)

    def lifetime(self, text: str) -> float:
        """How long an answer is kept, also for runs that are less strict."""
        for search, ttl in self._rules:
            if search(text):
                return ttl
        if not self._settings.built_in_rules:
            return self._settings.ttl
        lower = text.lower()
        if (lower != text or "$" in text) and _TICKER.search(text):
            return min(_BUILT_IN)
        words = lower.split() if lower.replace(" ", "").isalnum() else _WORD.findall(lower)
        if _FIRST_WORDS.isdisjoint(words):
            return self._settings.ttl
        pairs = [f"{first}_{second}" for first, second in pairwise(words) if first in _FIRST_WORDS]
        found = [_TTL_OF[word] for word in words + pairs if word in _TTL_OF]
        return min(found) if found else self._settings.ttl
