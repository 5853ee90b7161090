"""Small helpers for writing requests and reading replies."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

import msgspec

from querymill.stages.fetch.providers.base import RawHit, Request
from querymill.stages.records import Options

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


def objects(value: object) -> list[dict[str, Any]]:
    """A list of results, in which anything but an object becomes an empty one, to be dropped and counted."""
    if not isinstance(value, list):
        raise ValueError("the reply has no list of results")
    return [item if type(item) is dict else {} for item in value]


def hits(value: object, url: str, snippet: str, published: str) -> list[RawHit]:
    """The hits of a results list whose objects have a `title` and these fields."""
    return [
        RawHit(hit.get(url), hit.get("title"), hit.get(snippet), None, hit.get(published), hit.get("score"))
        for hit in objects(value)
    ]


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
    for operator in (wanted, *(f"-site:{domain}" for domain in options.exclude_domains)):
        longer = f"{text} {operator}"
        if operator and len(longer) <= max_length and len(longer.split()) <= max_words:
            text = longer
    return text


def too_long(text: str, limit: int) -> str | None:
    return f"the query has {len(text)} characters, and the limit is {limit}" if len(text) > limit else None
