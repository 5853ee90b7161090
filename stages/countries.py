"""Countries' names, as people write them, and their ISO 3166-1 codes."""

import gettext
import re
import unicodedata
from functools import cache

_LANGUAGES = ("de", "es", "fr", "it", "nl", "pl", "pt", "sv")
# What people write, where the standard has another name.
_EVERYDAY = {
    "AE": "UAE",
    "BA": "Bosnia",
    "BN": "Brunei",
    "CD": "DR Congo, DRC, Democratic Republic of the Congo",
    "CI": "Ivory Coast",
    "CV": "Cape Verde",
    "FM": "Micronesia",
    "GB": "UK, Britain, Great Britain, England, Scotland, Wales, Northern Ireland",
    "IE": "Republic of Ireland",
    "KR": "Korea, Republic of Korea, Korea South",
    "MK": "Macedonia",
    "MM": "Burma",
    "MO": "Macau",
    "NL": "Holland",
    "PS": "Palestine",
    "RU": "Russia",
    "SZ": "Swaziland",
    "TL": "East Timor",
    "TR": "Turkey",
    "US": "USA",
    "VA": "Vatican, Vatican City",
    "XK": "Kosovo",
}


def country_code(name: str) -> str:
    """The code for a name or a three-letter code. Nothing is matched loosely: raises ValueError."""
    if "/" not in name and (code := _codes().get(_letters(name[:100]))):  # "N/A" is not Namibia
        return code
    raise ValueError


def _letters(name: str) -> str:
    name = re.sub(r"^the | and ", "", name.casefold())
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", re.sub(r"^st\b", "saint", name))))


@cache
def country_names() -> dict[str, str]:
    """The code for each name. Where two languages give one name to two countries, English decides."""
    import pycountry

    english = {
        name: country.alpha_2
        for country in pycountry.countries
        for field in ("name", "official_name", "common_name")
        if (name := dict(country).get(field))
    }
    names: dict[str, str] = {}
    for language in _LANGUAGES:
        translate = gettext.translation("iso3166-1", pycountry.LOCALES_DIR, [language], fallback=True).gettext
        names |= {translate(name): code for name, code in english.items()}
    return names | english | {name: code for code, some in _EVERYDAY.items() for name in some.split(", ")}


@cache
def _codes() -> dict[str, str]:
    import pycountry

    codes = {code: each.alpha_2 for each in pycountry.countries for code in (each.alpha_2, each.alpha_3)}
    return {_letters(name): code for name, code in (country_names() | codes).items()}
