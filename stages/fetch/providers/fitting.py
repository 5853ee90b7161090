"""Fitting a search's options to what a provider takes, and spelling places and dates as it does.

An adapter states its limits as data (`Codes`, `Conflict`, `SiteLists`). `Provider.fitted` applies them, and
each thing that is lost on the way becomes a warning.
"""

import math
import unicodedata
from collections.abc import Callable, Collection, Mapping
from datetime import UTC, date, datetime, timedelta
from functools import cache
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from querymill.stages.records import Options


class Codes(Struct, frozen=True):
    """The closed list of an option's values."""

    allowed: Collection[str]
    aliases: Mapping[str, str] = {}  # our spelling, and the provider's
    otherwise: str = ""  # sent for a value that it lacks, where its default would be a wrong one
    any_language: bool = False  # only the codes with a region or script are closed

    def nearest(self, value: str) -> str | None:
        """The provider's code for "zh-hant-tw", else for "zh-hant", else for "zh"."""
        while value:
            if value in self.aliases:
                return self.aliases[value]
            if value in self.allowed or (self.any_language and "-" not in value):
                return value
            value = value.rpartition("-")[0]
        return None


class Conflict(Struct, frozen=True):
    """A combination of options, or of options and `params`, that the provider refuses."""

    when: Callable[[Options, Mapping[str, Any]], object]
    warning: str  # follows the provider's name
    instead: Callable[[Options], Options] | None = None  # None: it can only be reported


class SiteLists(Struct, frozen=True):
    """How much of the domain filters can be sent. Validation applies them whole in any case."""

    paths: Literal["none", "included", "both"] = "none"  # the lists in which it takes "a.org/blog"
    most_included: float = math.inf
    most_excluded: int | None = None
    one_list: bool = False

    def fit(self, options: Options) -> Options:
        """Never narrower than what was asked, so that no wanted hit is lost."""
        include, exclude = options.include_domains, options.exclude_domains
        if not include and not exclude:
            return options
        if self.paths == "none":
            include = tuple(dict.fromkeys(site.partition("/")[0] for site in include))
        if self.paths != "both":
            exclude = tuple(site for site in exclude if "/" not in site)
        if len(include) > self.most_included:
            include = ()
        exclude = () if include and self.one_list else exclude[: self.most_excluded]
        return replace(options, include_domains=include, exclude_domains=exclude)


def code_set(codes: str) -> frozenset[str]:
    return frozenset(codes.split())


def without(*names: str) -> Callable[[Options], Options]:
    """The way out of a conflict that leaves these options unset."""
    unset = {name: getattr(Options(), name) for name in names}
    return lambda options: replace(options, **unset)


def _a_day_longer(options: Options) -> Options:
    assert options.end_date
    return replace(options, end_date=options.end_date + timedelta(days=1))


NO_SINGLE_DAY = Conflict(
    lambda options, _: options.start_date and options.start_date == options.end_date != date.max,
    "refuses a start_date equal to the end_date; the next day is sent as the end",
    _a_day_longer,
)


# Domains and dates, for providers that have no lists or fields for them.


def with_sites(text: str, options: Options, max_length: int = 2048, max_words: int = 32) -> str:
    """Add `site:` operators for the domain filters, as far as the provider's longest query allows.

    Validation filters the hits as well, so one that is left out costs hits but lets none through.
    """
    if not options.include_domains and not options.exclude_domains:
        return text
    wanted = " OR ".join(f"site:{domain}" for domain in options.include_domains)
    # Without its last slash, a path would also shut out its longer namesakes.
    unwanted = [f"-site:{site}/" if "/" in site else f"-site:{site}" for site in options.exclude_domains]
    for operator in (wanted, *unwanted):
        longer = f"{text} {operator}"
        if operator and len(longer) <= max_length and len(longer.split()) <= max_words:
            text = longer
    return text


def sites_left_out(kind: str, text: str, options: Options, sent: str) -> list[str]:
    """The warning for a query that had no room for all its `site:` operators."""
    filters = len(options.include_domains) + len(options.exclude_domains)
    if sent.count("site:") - text.count("site:") < filters:
        return [f"{kind} has no room for all the domains; its hits are filtered, so there may be fewer"]
    return []


def date_range(options: Options) -> str:
    """The dates as "2026-01-02to2026-03-04", which needs both of its ends; or ""."""
    if not options.start_date and not options.end_date:
        return ""
    start = options.start_date or date(1900, 1, 1)
    return f"{start}to{options.end_date or max(start, datetime.now(UTC).date())}"


def google_dates(options: Options) -> str:
    """The date range as Google's `tbs` parameter, or ""."""
    ends = {"cd_min": options.start_date, "cd_max": options.end_date}
    days = [f"{name}:{day:%m/%d/%Y}" for name, day in ends.items() if day]
    return ",".join(["cdr:1", *days]) if days else ""


UNDOCUMENTED_DATES = Conflict(
    lambda options, _: options.start_date or options.end_date,
    "does not document start_date and end_date; they are sent as Google's tbs filter",
)


# Countries and languages.

# Brave and You.com have the same lists, but for the spelling of Japanese.
MARKETS = code_set(
    "AR AT AU BE BR CA CH CL CN DE DK ES FI FR GB HK ID IN IT JP KR MX MY NL NO NZ PH PL PT RU SA SE TR "
    "TW US ZA"
)
MARKET_LANGUAGES = code_set(
    "ar bg bn ca cs da de el en en-gb es et eu fi fr gl gu he hi hr hu is it ja kn ko lt lv ml mr ms nb "
    "nl pa pl pt-br pt-pt ro ru sk sl sr sv ta te th tr uk vi zh-hans zh-hant"
)
MARKET_ALIASES = {
    "no": "nb",
    "nn": "nb",
    "pt": "pt-br",
    "zh": "zh-hans",
    "zh-tw": "zh-hant",
    "zh-hk": "zh-hant",
}
GOOGLE_LANGUAGES = Codes(
    {"es-419", "pt-br", "pt-pt", "sr-me", "zh-cn", "zh-tw"},
    {"nb": "no", "fil": "tl", "zh": "zh-cn", "zh-hant": "zh-tw", "zh-hk": "zh-tw"},
    any_language=True,
)
# Where providers use another name than the standard does.
_NAMES = {"BN": "brunei", "CV": "cape verde", "CZ": "czech republic", "RU": "russia", "TR": "turkey"}


@cache
def _countries() -> list[dict[str, str]]:
    import pycountry

    return [dict(country) for country in pycountry.countries]


@cache
def country_names() -> dict[str, str]:
    """Each country's code, with its English name in lower case."""
    return {each["alpha_2"]: each.get("common_name", each["name"]).lower() for each in _countries()} | _NAMES


@cache
def country_codes() -> dict[str, str]:
    codes = {each["name"].lower(): each["alpha_2"] for each in _countries()}
    codes |= {name: code for code, name in country_names().items()}
    return codes | {"usa": "US", "us": "US", "uk": "GB"}


@cache
def numeric_codes() -> dict[str, int]:
    return {each["alpha_2"]: int(each["numeric"]) for each in _countries()}


def in_ascii(place: str) -> str | None:
    """A place name without its accents, or None if that does not make it ASCII."""
    letters = unicodedata.normalize("NFKD", place.replace("ß", "ss"))
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return plain if plain.isascii() else None


def primary(language: str) -> str:
    """The language without its region: "pt" for "pt-br"."""
    return language.partition("-")[0]
