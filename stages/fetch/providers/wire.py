"""Small helpers for writing requests and reading replies."""

from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime
from typing import Any
from urllib.parse import quote, urlencode

import msgspec

from querymill.stages.fetch.providers.base import Found, Provider, RawHit, Request, Search
from querymill.stages.fetch.providers.failures import words
from querymill.stages.records import Options
from querymill.stages.urls import as_url

DOMAINS = frozenset({"include_domains", "exclude_domains"})
DATES = frozenset({"start_date", "end_date"})

encode_json = msgspec.json.Encoder().encode
_JSON_HEADERS = {"content-type": "application/json", "accept": "application/json"}


def post(url: str, headers: dict[str, str], body: object) -> Request:
    """A POST with a JSON body."""
    return Request("POST", url, _JSON_HEADERS | headers, encode_json(body))


def get(url: str, headers: dict[str, str], params: Mapping[str, object]) -> Request:
    """A GET that asks for JSON."""
    return Request("GET", with_query(url, params), {"accept": "application/json"} | headers)


def with_query(url: str, params: Mapping[str, object]) -> str:
    """Add parameters to a URL. A list repeats its parameter."""
    pairs = [
        (name, str(item).lower() if isinstance(item, bool) else item)
        for name, value in params.items()
        for item in (value if isinstance(value, list) else [value])
    ]
    return f"{url}{'&' if '?' in url else '?'}{urlencode(pairs, quote_via=quote)}" if pairs else url


def bearer(key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def given(**fields: object) -> dict[str, Any]:
    """The fields that have a value. Some providers reject an empty one."""
    return {name: value for name, value in fields.items() if value}


def dig(value: Any, *path: str) -> Any:
    """Follow keys through nested objects; None where one is missing."""
    for name in path:
        if not isinstance(value, dict):
            return None
        value = value.get(name)
    return value


def objects(data: Any, *path: str) -> list[dict[str, Any]]:
    """The list of results at this path. Anything in it but an object becomes an empty one, to be dropped."""
    found = dig(data, *path)
    if not isinstance(found, list):
        raise no_results(data, ".".join(path))
    return [item if type(item) is dict else {} for item in found]


def first_list(data: Any, *paths: str) -> tuple[str, list[dict[str, Any]]]:
    """The first of these optional lists that holds results, with its dotted path; or else ("", [])."""
    for path in paths:
        steps = path.split(".")
        if dig(data, *steps) is not None and (results := objects(data, *steps)):
            return path, results
    return "", []


def table(value: Any, *path: str) -> dict[str, Any]:
    """The object at this path, or an empty one."""
    found = dig(value, *path)
    return found if isinstance(found, dict) else {}


def no_results(data: object, path: str) -> ValueError:
    said = words(data)
    return ValueError(f'the reply has no "{path}" list' + (f": {said}" if said else ""))


def hits(
    results: list[dict[str, Any]], url: str, snippet: str, published: str, text: str | None = None
) -> list[RawHit]:
    """Pick out the fields of these names, and `title`, `score`, `id` and `position`."""
    return [
        RawHit(
            hit.get(url),
            hit.get("title"),
            hit.get(snippet),
            hit.get(text) if text else None,
            hit.get(published),
            hit.get("score"),
            hit.get("id"),
            hit.get("position"),
        )
        for hit in results
    ]


def page_read(url: object, title: object, text: object, published: object, cost: float | None) -> Found:
    """A page reader's answer."""
    return Found([RawHit(url, title, None, text, published)], cost)


def in_order(results: list[dict[str, Any]], searches: Sequence[Search]) -> list[dict[str, Any]]:
    """The items of a batch reply that is matched by position, which only a full list can be."""
    if len(results) != len(searches):
        raise ValueError(f"the reply has {len(results)} answers for {len(searches)} queries")
    return results


def page_name(value: object) -> str | None:
    """An id or URL in the form in which a reader's reply is matched with its request."""
    return (as_url(value) or value) if isinstance(value, str) else None


def amount(value: object, times: float = 1.0) -> float | None:
    """A cost, credit count or wait from a reply, if it is a believable number."""
    return value * times if (type(value) is int or type(value) is float) and 0 <= value < 1e9 else None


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


def sites_left_out(kind: str, search: Search, sent: str) -> list[str]:
    """The warning for a query that had no room for all its `site:` operators."""
    filters = len(search.options.include_domains) + len(search.options.exclude_domains)
    if sent.count("site:") - search.text.count("site:") < filters:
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
    ends = given(cd_min=options.start_date, cd_max=options.end_date)
    return ",".join(["cdr:1", *(f"{name}:{day:%m/%d/%Y}" for name, day in ends.items())]) if ends else ""


def unconfirmed_dates(kind: str, options: Options) -> list[str]:
    if options.start_date or options.end_date:
        return [f"{kind} does not document start_date and end_date; they are sent as Google's tbs filter"]
    return []


def primary(language: str) -> str:
    """The language without its region: "pt" for "pt-br"."""
    return language.partition("-")[0]


def credits(provider: Provider, used: object, credit_usd: float) -> float | None:
    """The list price of the credits that a search used, unless the user has stated their own plan's cost."""
    return amount(used, credit_usd) if provider.settings.cost is None else None
