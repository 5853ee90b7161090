"""Countries and languages as providers spell them."""

import unicodedata
from functools import cache

from querymill.stages.fetch.providers.fitting import Codes, code_set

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
