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
# Where the time zone database spells a country in a way of its own.
_NAMES = {
    "GB": "united kingdom",
    "KR": "south korea",
    "KP": "north korea",
    "MM": "myanmar",
    "CG": "congo",
    "CF": "central african republic",
}


@cache
def country_names() -> dict[str, str]:
    """Each country's code, with its English name in lower case."""
    import pytz  # type: ignore[import-untyped]

    return {code: name.lower().replace("&", "and") for code, name in pytz.country_names.items()} | _NAMES


@cache
def country_codes() -> dict[str, str]:
    return {name: code for code, name in country_names().items()} | {"usa": "US", "us": "US", "uk": "GB"}


def in_ascii(place: str) -> str | None:
    """A place name without its accents, or None if that does not make it ASCII."""
    letters = unicodedata.normalize("NFKD", place.replace("ß", "ss"))
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return plain if plain.isascii() else None
