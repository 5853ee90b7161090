"""Which site among a row's hits is the organisation's own, if any.

The hits are grouped by site. Each site gets a score, the weighted sum of a few plain signals, and "none of
them" scores 0. A softmax turns the scores into chances, so two sites that look alike make each other
doubtful. The likeliest is picked, and its chance gives the confidence.
"""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple
from urllib.parse import unquote

import pycountry
from publicsuffixlist import PublicSuffixList

from querymill.stages.countries import country_names
from querymill.stages.pick.names import Name, title_parts, word_set, words
from querymill.stages.pick.records import Confidence, Evidence, Found, Pick, blank
from querymill.stages.urls import origin_of

# Fitted by `benchmarks/pick.py --fit`.
FITTED = {
    "a site": -1.05,
    "rivals above": -2.12,
    "several hits": 1.09,
    "home page": 1.4,
    "depth": -1.01,
    "domain is the name": 0.18,
    "domain shortens the name": 0.82,
    "name in domain": 2.19,
    "title is the name": 0.71,
    "name is missing": -1.23,
    "name in path": -0.88,
    "recurs": -1.4,
    "country": 1.25,
    "another country": -2.41,
}
# Set by judgement, since the searches that were fitted on have none of this evidence.
UNFITTED = {
    "knowledge panel": 5.0,
    "email": 5.0,
    "details": 2.5,
    "other searches": 1.0,
    "a rival is the name": -1.0,
    "parked": -8.0,
}
WEIGHTS = FITTED | UNFITTED
_OPENING = 400  # characters of a text that say whose page it is
_WORTH_A_LOOK = -4  # the least score of a runner-up
_HIGH, _MEDIUM = 0.7, 0.55  # the least chance for each confidence

# A pick is `high` only with one of the first group, which tie the site to this very organisation.
_PROOFS = {
    "knowledge panel": "the knowledge panel's website",
    "email": "the row's email address is there",
    "domain is the name": "the domain is the name",
    "domain shortens the name": "the domain shortens the name",
    "title is the name": "the title is the name",
    "domain has the name": "the domain has part of the name",
}
_SUPPORT = {
    "details": "the row's details fit",
    "other searches": "the row's other searches agree",
    "country": "the country fits",
    "home page": "a home page",
    "several hits": "several hits",
}
# Sites that describe organisations of all kinds. Those of a trade or a country are known by their recurrence.
_DIRECTORIES = word_set(
    "alibaba bamboohr indiamart madeinchina myworkdayjobs softonic "  # these give each a subdomain
    "amazon apollo archive bbb bizapedia bloomberg businesswire cbinsights crunchbase dnb ebay europages "
    "facebook forbes glassdoor globenewswire google indeed instagram kompass linkedin manta mapquest "
    "marketwatch medium northdata opencorporates owler pinterest pitchbook prnewswire reddit reuters "
    "rocketreach tiktok tripadvisor trustpilot twitter wikidata wikipedia x xing yahoo yell yellowpages "
    "yelp youtube zoominfo"
)
_HOME = re.compile(
    r"(/([a-z]{2}([-_][a-z]{2})?|global|intl))*(\.html|/(index|home|default|main)[\w-]*(\.\w+)*)?/?",
    re.IGNORECASE,
)
_ABOUT = re.compile(
    r"/(about|contact|kontakt|impressum|company|ueber-uns)[\w.-]*/?$|^/[a-z]{3}/$", re.IGNORECASE
)
_DEPARTMENT = re.compile(r"(ir|investors?|careers|jobs|shop|store|blog|news|docs|support|help|portal|m)\.")
_PARKED = re.compile(
    r"domain( name)? (is|may be) (for sale|parked|available)|buy this domain|\.\w+ is for sale", re.IGNORECASE
)
_EMAIL_DOMAIN = re.compile(r"(?<=\w@)(?:[\w-]{1,63}\.)+[a-z]{2,}")
_GOVERNMENT = re.compile(r"(f?gov|gob|gouv|gv|admin)\.\w\w")
_USED_ANYWHERE = word_set("ai cc co eu fm io ly me tv us")  # though they are countries' endings


class Site(NamedTuple):
    home_page: str
    domain: str
    signals: dict[str, float]  # those with no weight only explain the pick

    def score(self, weights: Mapping[str, float]) -> float:
        return sum(weight * self.signals[name] for name, weight in weights.items())

    @property
    def is_third_party(self) -> bool:
        """Whether it only has a page about the organisation."""
        return max(self.signals[name] for name in ("recurs", "name in path", "inner page about it")) > 0.5


def pick_website(evidence: Evidence, weights: Mapping[str, float] = WEIGHTS) -> Pick:
    scored = sorted(((site.score(weights), site) for site in sites(evidence)), key=lambda each: -each[0])
    rivals = [site for score, site in scored if score > (0 if site.is_third_party else _WORTH_A_LOOK)]
    if not rivals:
        return blank("only directories and other sites' pages")
    score, best = scored[0]
    if score <= 0:
        return blank("no site fits the name well enough", rivals[0].home_page)
    chance = math.exp(score) / (1 + sum(math.exp(each) for each, _ in scored))
    proofs = [reason for name, reason in _PROOFS.items() if best.signals[name]]
    reasons = [*proofs, *(reason for name, reason in _SUPPORT.items() if best.signals[name])][:2]
    sure = proofs[1:] or (proofs and not best.signals["may be chance"])
    confidence: Confidence = "high" if chance >= _HIGH and sure else "medium" if chance >= _MEDIUM else "low"
    if not proofs:
        reasons = [*(reasons or ["ranked well"]), "but not the name"]
    elif not sure:
        reasons.append("but its pages do not have the name")
    elif confidence != "high" and scored[1:] and scored[1][0] > 0:
        reasons.append("but another site fits too")
    other = rivals[1].home_page if rivals[1:] else None
    return Pick(best.home_page, best.domain, confidence, ", ".join(reasons), other)


def sites(evidence: Evidence) -> list[Site]:
    """The sites that the hits and knowledge panels lead to, known directories aside, with their signals."""
    name = Name(evidence.name, evidence.details)
    panels = [panel for panel in evidence.panels if name.likeness(panel.title) > 0.6]
    grouped: dict[str, list[Found]] = {}
    for hit in (*panels, *evidence.hits):
        registered = _registered(hit.domain)  # a bare suffix, such as gov.pl, is nobody's own site
        if registered and not _is_directory(_label(registered), hit, name):
            grouped.setdefault(registered, []).append(hit)
    mailed = {_registered(each) for cell in evidence.details for each in _EMAIL_DOMAIN.findall(cell.lower())}
    endings = _endings(evidence.details) if grouped else set()
    agreed = {_registered(hit.domain) for hit in evidence.other_hits}
    found: list[Site] = []
    for registered, hits in grouped.items():
        signals, ending = _signals(name, registered, hits, evidence), registered.rpartition(".")[2]
        seen_again = registered in agreed or any(registered in hit.text for hit in evidence.other_hits)
        signals |= {
            # Rank, but a directory that stands above a site is nothing against it.
            "rivals above": math.log1p(sum(not site.is_third_party for site in found)),
            "country": ending in endings,
            "another country": bool(endings) and len(ending) == 2 and ending not in endings | _USED_ANYWHERE,
            "knowledge panel": any(hit in panels for hit in hits),
            "email": registered in mailed,
            "other searches": seen_again and signals["name in domain"] > 0.5,
        }
        found.append(Site(*_home_page(registered, hits, bool(signals["domain is the name"])), signals))
    # "Acme Energy" is at acme-energy.com, though its parent's acme.com may rank higher.
    exact = any(site.signals["domain is the name"] and site.signals["title is the name"] for site in found)
    for site in found:
        site.signals["a rival is the name"] = exact and site.signals["name is missing"]
    return found


def shows_details(hit: Found, evidence: Evidence) -> int:
    """How many of the row's other cells, such as its town or phone number, stand in a hit."""
    wanted = [pattern for cell in evidence.details if 2 < len(cell) < 100 and (pattern := _as_written(cell))]
    text = f" {' '.join(words(f'{hit.title} {hit.text}'))} " if wanted else ""
    digits = re.sub(r"(?<=\d) (?=\d)", "", text) if any(map(str.isdigit, wanted)) else ""
    return sum(each in (digits if each.isdigit() else text) for each in wanted)


def _as_written(cell: str) -> str:
    """What a page would have of a cell: a phone number's last digits, or whole words. Empty if too common."""
    found = words(re.sub(r"^(https?://)?(www\.)?", "", cell))
    if (joined := "".join(found)).isdigit() and len(joined) >= 7:
        return joined[-7:]
    if len(joined) < (4 if joined.isdigit() else 3) or joined in ("yes", "true", "false", "none"):
        return ""
    return f" {' '.join(found)} " if max(cell) < "\u3000" else " ".join(found)  # Chinese has no spaces


def _is_directory(label: str, hit: Found, name: Name) -> bool:
    """A directory is still its own firm's site, as amazon.com is that of "Amazon.com, Inc."."""
    return label in _DIRECTORIES and not (
        name.is_label(label) or (name.starts_with(label) and _path(hit) == "/")
    )


def _signals(name: Name, registered: str, hits: list[Found], evidence: Evidence) -> dict[str, float]:
    label, paths = _label(registered), [_path(hit) for hit in hits]
    fronts = [hit for hit in hits if _HOME.fullmatch(_path(hit)) or _ABOUT.search(_path(hit))]
    whole = name.is_label(label) or name.is_label(registered.replace(".", ""))  # as in "acme.tools"
    parts = [part for hit in fronts for part in title_parts(hit.title)]
    whole = whole or any(name.is_acronym_of(part) and Name(part).is_label(label) for part in parts)
    shortened = not whole and name.is_shortened_to(label)
    share = 1.0 if whole or shortened else name.share_of_label(label)
    named = whole or shortened or name.begins_label(label)
    openings = [f"{hit.title} {hit.text[:_OPENING]}" for hit in fronts]
    titles = [hit.title for hit in hits]
    unmentioned = (
        not whole
        and all(titles)
        and all(name.share_in(text) < 0.6 for text in titles + openings)
        and not any(name.stands_in(hit.text) for hit in fronts)
    )
    missing = unmentioned and not shortened
    return {
        "a site": 1,
        "several hits": min(len(hits) - 1, 3) / 3,
        "home page": any(_HOME.fullmatch(path) for path in paths),
        "depth": min(*(path.rstrip("/").count("/") for path in paths), 3) / 3,
        "domain is the name": whole,
        "domain shortens the name": shortened,
        "domain has the name": share > (0.85 if missing else 0.55) and not (whole or shortened),
        # Two letters, or a later word of the name, fit many organisations.
        "may be chance": unmentioned and (len(label) < 3 or label in words(evidence.name)[1:]),
        "name in domain": share,
        "title is the name": any(name.likeness(part) > 0.9 for part in parts),
        "name is missing": missing,
        "name in path": not named and name.share_in(unquote(paths[0])) > 0.6,
        "inner page about it": share < 0.3 and not fronts and name.stands_in(titles[0]),
        "recurs": 0 if named else max(evidence.recurrence.get(hit.domain, 0) for hit in hits),
        "details": named and any(shows_details(hit, evidence) for hit in hits),
        "parked": any(map(_PARKED.search, openings)),
    }


def _home_page(registered: str, hits: list[Found], is_the_name: bool) -> tuple[str, str]:
    """A subdomain may be an organisation of its own, as under a government's domain, or only a department."""
    hit = max(hits, key=lambda hit: (bool(_HOME.fullmatch(_path(hit))), hit.domain == registered))
    if hit.domain != registered and (
        is_the_name or _DEPARTMENT.fullmatch(hit.domain.removesuffix(registered))
    ):
        main = (each.url for each in hits if each.domain == registered)
        return origin_of(next(main, f"{hit.url.partition(':')[0]}://{registered}/")) + "/", registered
    return origin_of(hit.url) + "/", hit.domain


def _path(hit: Found) -> str:
    return "/" + hit.url.split("/", 3)[3].partition("?")[0]


@cache
def _suffixes() -> PublicSuffixList:
    return PublicSuffixList()


@lru_cache(20_000)
def _registered(domain: str) -> str | None:
    """The part of a host that someone has registered: "acme.co.uk" of "shop.acme.co.uk"."""
    found = _suffixes().privatesuffix(domain)
    if found and _GOVERNMENT.fullmatch(found):  # the list lacks some of these
        return None if found == domain else ".".join(domain.split(".")[-3:])
    return found


def _label(registered: str) -> str:
    label = registered.partition(".")[0]
    if label.startswith("xn--"):
        with suppress(UnicodeError):
            return "".join(words(label[4:].encode().decode("punycode")))
    return label.replace("-", "")


@cache
def _places() -> tuple[dict[str, set[str]], dict[str, set[str]]]:
    """The domain endings of countries, and of their states, counties and larger cities."""
    regions: dict[str, set[str]] = {}
    for region in pycountry.subdivisions:
        regions.setdefault(_place(region.name.partition(" [")[0]), set()).add(region.country_code.lower())
    countries: dict[str, set[str]] = {}
    for name, code in country_names().items():
        # "Georgia" and "Granada" may each be a country, or a part of another.
        countries.setdefault(_place(name), {*regions.get(_place(name), ())}).add(code.lower())
    return countries, regions


def _place(text: str) -> str:
    return " ".join(words(text[:100]))


def _endings(cells: Sequence[str]) -> set[str]:
    """The endings of the countries that a row may be in."""
    places = [_place(cell) for cell in cells]
    for known in _places() if places else ():
        if found := {ending for place in places for ending in known.get(place, ())}:
            return {ending.replace("gb", "uk") for ending in found}
    return set()


def country_name(cell: str) -> str:
    """The name for a country's code, such as "DE" or "DEU". Any other text stays as it is."""
    country = pycountry.countries.get(alpha_2=cell) or pycountry.countries.get(alpha_3=cell)
    return country.name if country else cell


def recurrence(other_rows: int, rows: int) -> float:
    """From 0 to 1. In a long list, a domain has to turn up more often before that means anything."""
    return min(other_rows / (3 + rows / 200), 1.0)
