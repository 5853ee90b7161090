"""The validate stage: whatever a provider put in its hits becomes typed, ranked and storable."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

from msgspec.structs import replace

from querymill.stages.fetch.providers.wire import RawFeature, RawHit, encode_json
from querymill.stages.records import Feature, Hit, Options
from querymill.stages.text import storable
from querymill.stages.urls import bare_domain, covered, destination, is_opaque, within

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_DAY, _MONTH, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?", r"(?P<month>[a-z]{3,9})\.?", r"(?P<year>\d{4})"
_WRITTEN = (
    re.compile(f"{_MONTH} {_DAY},? {_YEAR}"),
    re.compile(f"{_DAY} {_MONTH},? {_YEAR}"),
    re.compile(rf"{_YEAR}/(?P<month>\d\d?)/{_DAY}"),
)
_HTTP_DATE = re.compile(r"(?:[a-z]{3},? )?\d\d? [a-z]{3} [1-9]\d{3} \d\d:\d\d(?::\d\d)?(?: \S+)?")
_GOOGLE_NEWS = re.compile(r"(\d\d)/(\d\d)/(\d{4}), (\d\d?):(\d\d) ([ap])m, ([+-]\d{4})(?: \S+)?")
# "2 months ago" is too coarse to be stored as a moment.
_AGO = re.compile(r"(\d{1,3}) (sec|min|hour|day)(?:ond|ute)?s? ago")
_UNIT_S = {"sec": 1, "min": 60, "hour": 3600, "day": 86400}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# A link to another search names no source.
_GOOGLE_SEARCH = re.compile(r"https?://(www\.)?google(\.com?)?(\.[a-z]{2})?/search\?", re.IGNORECASE)
_SHOWN_SITE = re.compile(r"(https?://)?([\w-]+\.)+[^\W\d][\w-]+(?![^\s/])")  # before any breadcrumbs
_MAX_POSITION = 1_000_000


def joined(earlier: list[RawHit], page: list[RawHit]) -> list[RawHit]:
    """The hits so far and the next page's, whose numbers go on from theirs even if the provider's restart."""
    if not earlier or not page:
        return earlier or page
    places = _places(page)
    shift = max(0, max(_places(earlier)) + 1 - min(places))
    return earlier + [replace(hit, position=place + shift) for hit, place in zip(page, places, strict=True)]


def validate(raw: list[RawHit], options: Options) -> tuple[list[Hit], int]:
    """Return the hits, ranked from 1, and the number dropped as URL-less, repeated or outside the filters.

    Hits past `num_results` are left out but not counted. No JSON value in any field makes this raise.
    """
    hits: list[Hit] = []
    seen: set[str] = set()
    rank = dropped = 0
    wanted, include, exclude = options.num_results, options.include_domains, options.exclude_domains
    for hit, position in zip(raw, _places(raw), strict=True):
        url = hit.url
        if type(url) is not str or (found := destination(url)) is None:
            dropped += 1
            continue
        canonical_url, domain = found
        if (
            canonical_url in seen
            or (include and not covered(canonical_url, domain, include))
            or (exclude and covered(canonical_url, domain, exclude))
        ):
            dropped += 1
            continue
        seen.add(canonical_url)
        rank += 1
        # The usual values are checked in line: a call for each field would double the cost of a hit.
        title, snippet, text, score, hit_id = hit.title, hit.snippet, hit.text, hit.score, hit.id
        if type(snippet) is list and len(snippet) == 1 and type(snippet[0]) is str:
            snippet = snippet[0]
        hits.append(
            Hit(
                rank,
                url if url is canonical_url else storable(url.strip()),
                canonical_url,
                domain,
                title if type(title) is str and title.isascii() else as_text(title, first=True),
                snippet if type(snippet) is str and snippet.isascii() else as_text(snippet),
                None if text is None else as_text(text),
                None if hit.published is None else as_time(hit.published),
                None if score is None else _as_score(score),
                hit_id if hit_id is None or (type(hit_id) is str and hit_id.isascii()) else as_text(hit_id),
                position,
                None if hit.extra is None else _as_json(hit.extra),
            )
        )
        if rank == wanted:
            break
    return hits, dropped


def validate_features(raw: Iterable[RawFeature]) -> list[Feature]:
    """Number the items within each kind. One that is blank, or that a later page repeats, is left out.

    A blank AI overview stays: Google showed one, and the provider did not wait for its text.
    """
    features: dict[object, Feature] = {}
    counts = Counter[str]()
    for item in raw:
        title, text = as_text(item.title, first=True) or None, as_text(item.text) or None
        link = storable(item.url.strip()) if type(item.url) is str else ""
        found = None if item.kind == "related_search" or _GOOGLE_SEARCH.match(link) else destination(link)
        url, domain = (link, found[1]) if found else (None, None)
        if (title or text or url or item.kind == "ai_overview") and (
            same := (item.kind, title, text, url)
        ) not in features:
            counts[item.kind] += 1
            features[same] = Feature(item.kind, counts[item.kind], title, text, url, domain)
    return list(features.values())


def hidden_hits(raw: list[RawHit], hits: list[Hit], options: Options) -> list[Feature]:
    """The hits that `validate` dropped for their opaque links, so that a site behind one keeps its rank."""
    full = len(hits) == options.num_results > 0
    included = [site.partition("/")[0] for site in options.include_domains]
    features = []
    for hit, position in zip(raw, _places(raw), strict=True):
        if full and hit.url == hits[-1].url:
            break
        if type(hit.url) is str and is_opaque(hit.url):
            domain = _shown_domain(hit.site)
            if domain and within(domain, options.exclude_domains):
                continue
            if domain and included and not within(domain, included):
                continue
            title, snippet = as_text(hit.title, first=True), as_text(hit.snippet)
            features.append(Feature("hidden_hit", position, title, snippet, domain=domain))
    return features


def _shown_domain(site: object) -> str | None:
    """Google may show a count of followers instead, and a provider may give the opaque link's own host."""
    shown = _SHOWN_SITE.match(site) if type(site) is str else None
    domain = shown and bare_domain(shown[0])
    return None if not domain or domain.startswith("google.") else domain


def _places(raw: list[RawHit]) -> list[int]:
    """The provider's own number for each hit. One without follows the hit before it."""
    places, place = [], 0
    for hit in raw:
        own = hit.position
        place = own if type(own) is int and 0 < own < _MAX_POSITION else place + 1
        places.append(place)
    return places


def as_text(value: object, *, first: bool = False) -> str | None:
    """Text from a string, a number, or a list of strings (its first, or all of them on separate lines)."""
    if type(value) is str:
        return storable(value)
    if type(value) is list:
        if len(value) == 1 and type(value[0]) is str:
            return storable(value[0])
        parts = [part for part in value if type(part) is str and part]
        return storable(parts[0] if first else "\n".join(parts)) if parts else None
    return str(value) if (type(value) is int or type(value) is float) and abs(value) < 1e40 else None


def as_time(value: object) -> datetime | None:
    """A UTC time in the years 1000-9999, or None. A time with no zone is taken as UTC."""
    try:
        if type(value) is str and not value.isdigit():
            try:
                moment: datetime | None = datetime.fromisoformat(value)
            except ValueError:
                moment = _from_words(value) if len(value) < 64 else None
        else:
            moment = _from_number(value)
        if moment is None:
            return None
        if moment.tzinfo is not UTC:
            moment = moment.astimezone(UTC) if moment.tzinfo else datetime.combine(moment, moment.time(), UTC)
    except (ValueError, OverflowError):
        return None
    return moment if moment.year >= 1000 else None


def _from_number(value: object) -> datetime | None:
    """Epoch seconds or milliseconds since 1973, or YYYYMMDD. A smaller number could be anything."""
    if type(value) is str:
        value = int(value[:20])
    if type(value) is int and 10**7 <= value < 10**8:
        return datetime.fromisoformat(str(value))
    if (type(value) is int or type(value) is float) and 1e8 <= value < 1e13:
        return _EPOCH + timedelta(seconds=value if value < 1e11 else value / 1000)
    return None


def _from_words(text: str) -> datetime | None:
    text = " ".join(text.lower().split())
    if _HTTP_DATE.fullmatch(text):
        return parsedate_to_datetime(text)
    if match := _GOOGLE_NEWS.fullmatch(text):  # the month comes first, in every language
        month_number, day, year, hour, minute, half, zone = match.groups()
        hours = int(hour) % 12 + 12 * (half == "p")
        return datetime.fromisoformat(f"{year}-{month_number}-{day}T{hours:02}:{minute}{zone}")
    for pattern in _WRITTEN:
        if match := pattern.fullmatch(text):
            month = _MONTHS.get(match["month"]) or int(match["month"])
            return datetime(int(match["year"]), month, int(match["day"]), tzinfo=UTC)
    if match := _AGO.fullmatch(text):
        return datetime.now(UTC).replace(microsecond=0) - timedelta(seconds=int(match[1]) * _UNIT_S[match[2]])
    return datetime.fromisoformat(text.upper().removesuffix(" UTC"))


def _as_json(value: object) -> str | None:
    try:
        return encode_json(value).decode()
    except (TypeError, ValueError, OverflowError, RecursionError):
        return None


def _as_score(value: object) -> float | None:
    if type(value) is not float:
        if type(value) is not int and type(value) is not str:
            return None
        try:
            value = float(value)
        except (ValueError, OverflowError):
            return None
    return value if value - value == 0 else None  # neither NaN nor infinite
