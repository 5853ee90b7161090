"""Writing requests, and picking hits and the rest of a results page out of a reply's JSON.

Nothing here checks a value: `stages/validate.py` takes any JSON in any field.
"""

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from html import unescape
from typing import Any, TypeAlias
from urllib.parse import quote, urlencode

import msgspec
from msgspec import Struct

from querymill.stages.fetch.providers.failures import words
from querymill.stages.http.messages import Request
from querymill.stages.records import FeatureKind
from querymill.stages.urls import as_url

Paths: TypeAlias = str | tuple[str, ...]  # one dotted path, or several to try

DOMAINS = frozenset({"include_domains", "exclude_domains"})
DATES = frozenset({"start_date", "end_date"})

encode_json = msgspec.json.Encoder().encode
_JSON_HEADERS = {"content-type": "application/json", "accept": "application/json"}
_TAG = re.compile(r"</?[A-Za-z][^<>]*>")
_ENTITY = re.compile(r"&#?\w+;")  # without its semicolon, "&copy" may be part of a URL


class RawHit(Struct, gc=False):
    """A hit with its fields picked out but not yet checked."""

    url: object = None
    title: object = None
    snippet: object = None
    text: object = None
    published: object = None
    score: object = None
    id: object = None
    position: object = None  # where the provider numbers its hits
    extra: dict[str, Any] | None = None  # further fields to keep, by name
    site: object = None  # the domain or address that is shown with it, in case `url` is an opaque link


class RawFeature(Struct, gc=False):
    """An item of the results page that is not a hit, with its fields not yet checked."""

    kind: FeatureKind
    title: object = None
    text: object = None
    url: object = None


class FeatureBlock(Struct, frozen=True, forbid_unknown_fields=True):
    """Where a reply has features of one kind, and the paths within each. "." is the item itself."""

    kind: FeatureKind
    path: str  # of one item or a list of them
    title: Paths = ("title", "name", ".")
    text: Paths = ("snippet", "description", "text")
    url: Paths = ("url", "link")


# Requests.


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


def login(key: str | None, scheme: str) -> dict[str, str]:
    """Basic authentication for a key of the form "user:password", and this scheme for any other."""
    if key and ":" in key:
        return {"authorization": f"Basic {b64encode(key.encode()).decode()}"}
    return {"authorization": f"{scheme} {key}"} if key else {}


def given(**fields: object) -> dict[str, Any]:
    """The fields that have a value. Some providers reject an empty one."""
    return {name: value for name, value in fields.items() if value}


def filters(own: object, values: Mapping[str, object]) -> str:
    """A parameter of the form "name:value,name:value": the user's own, then those that have a value."""
    pairs = [f"{name}:{value}" for name, value in values.items() if value]
    return ",".join([str(own), *pairs] if own else pairs)


# Replies.


def pick(value: Any, path: str) -> Any:
    """The value at "a.b.0.c", or None.

    A key may itself have dots, "." is the value itself, and "a.*.c" lists the "c" of every item of "a".
    """
    while path and path != ".":
        if isinstance(value, dict) and ("." not in path or path in value):
            return value.get(path)
        step, _, path = path.partition(".")
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and step == "*":
            return [found for item in value if (found := pick(item, path)) is not None]
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value


def listed(paths: Paths) -> tuple[str, ...]:
    return ((paths,) if paths else ()) if isinstance(paths, str) else paths


def items(value: Any, path: str) -> list[Any]:
    """The list at this path, or an empty one."""
    found = pick(value, path)
    return found if isinstance(found, list) else []


def table(value: Any, path: str) -> dict[str, Any]:
    """The object at this path, or an empty one."""
    found = pick(value, path)
    return found if isinstance(found, dict) else {}


def objects(data: Any, *path: str) -> list[dict[str, Any]]:
    """The list of results at this path. Anything in it but an object becomes an empty one, to be dropped."""
    found = pick(data, dotted := ".".join(path))
    if not isinstance(found, list):
        raise ValueError(no_results(data, dotted))
    return [item if type(item) is dict else {} for item in found]


def first_list(data: Any, *paths: str) -> tuple[str, list[dict[str, Any]]]:
    """The first of these optional lists that holds results, with its path; or else ("", [])."""
    for path in paths:
        if pick(data, path) is not None and (results := objects(data, path)):
            return path, results
    return "", []


def no_results(data: object, path: str) -> str:
    said = words(data)
    return f'the reply has no "{path}" list' + (f": {said}" if said else "")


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


def features(data: object, blocks: Iterable[FeatureBlock], hits_path: str = "") -> list[RawFeature]:
    """The features that these blocks describe. A list that has given the hits is not read a second time."""
    return [
        RawFeature(block.kind, _first(item, block.title), _first(item, block.text), _first(item, block.url))
        for block in blocks
        if block.path != hits_path and (found := pick(data, block.path))
        for item in (found if isinstance(found, list) else [found])
    ]


def paths_of(blocks: Iterable[FeatureBlock], *others: str) -> frozenset[str]:
    return frozenset([*(block.path for block in blocks), *others])


def _first(item: object, paths: Paths) -> object:
    for path in listed(paths):
        value = pick(item, path)
        value = "\n".join(_lines(value)) if isinstance(value, list) else value
        if value not in (None, "") and not isinstance(value, dict):
            return value
    return None


def _lines(blocks: object, depth: int = 5) -> Iterator[str]:
    """The text of a list of strings, or of the nested paragraphs and lists in which Google's answers come."""
    for block in blocks if isinstance(blocks, list) and depth else ():
        parts = (pick(block, name) for name in (".", "title", "snippet", "answer", "text"))
        if line := " ".join(part for part in parts if type(part) is str and part):
            yield line
        for name in ("list", "items", "text_blocks"):
            yield from _lines(pick(block, name), depth - 1)


def plain_text(value: object, tags: re.Pattern[str] = _TAG) -> object:
    """A string that was sent as HTML, without its tags and entities. Any other value stays as it is."""
    if type(value) is not str:
        return value
    return _ENTITY.sub(lambda entity: unescape(entity[0]), tags.sub("", value))


def paper(doi: object, year: object, authors: Iterable[object], venue: object) -> dict[str, Any]:
    """`RawHit.extra` for a scholarly work, the same from every provider. The DOI is bare, in lower case."""
    return {
        "doi": doi.lower().removeprefix("https://doi.org/") if doi and type(doi) is str else None,
        "year": year if type(year) is int else None,
        "authors": [name for name in authors if name and type(name) is str],
        "venue": plain_text(venue) if venue and type(venue) is str else None,
    }


def page_name(value: object) -> str | None:
    """An id or URL in the form in which a reader's reply is matched with its request."""
    return (as_url(value) or value) if isinstance(value, str) else None


def amount(value: object, times: float = 1.0) -> float | None:
    """A cost, credit count or wait from a reply, if it is a believable number."""
    return value * times if (type(value) is int or type(value) is float) and 0 <= value < 1e9 else None
