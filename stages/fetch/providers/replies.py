"""The rules that every adapter's reading of a reply must pass before it counts as an answer."""

import re
from collections.abc import Collection, Iterator, Sequence
from urllib.parse import parse_qsl, urlsplit

from msgspec.structs import replace

from querymill.stages.fetch.providers.base import Found, Provider, Reply, Request, Search
from querymill.stages.fetch.providers.failures import error_body, shorten
from querymill.stages.fetch.providers.fitting import SiteLists
from querymill.stages.fetch.providers.queues import Items, QueuedProvider, Receipt
from querymill.stages.records import Failure
from querymill.stages.urls import destination, is_opaque

_TITLES = frozenset({"title", "name", "heading", "headline"})


def build_request(
    provider: Provider, searches: Sequence[Search], key: str | None, tags: Sequence[str] = ()
) -> Request:
    """An adapter that has not said that it takes domain filters with a path is given none."""
    if provider.site_lists.paths == "none":
        searches = [replace(search, options=SiteLists().fit(search.options)) for search in searches]
    if tags and isinstance(provider, QueuedProvider):
        return provider.submit(searches, tags, key)
    return provider.request(searches, key)


def read_reply(
    provider: Provider, request: Request, searches: Sequence[Search], reply: Reply, tags: Sequence[str] = ()
) -> Items:
    """One item for each search, or one failure for them all. Raises what `decode` raises."""
    if not 200 <= reply.status < 300:
        if provider.declares_empty(reply):
            return [Found([], cost_usd=0.0) for _ in searches]
        return _blamed(provider, request, searches, reply)
    if tags and isinstance(provider, QueuedProvider):
        return _checked(provider, searches, reply, provider.receipts(searches, tags, reply))
    return _checked(provider, searches, reply, provider.decode(searches, reply))


def read_collected(provider: QueuedProvider, search: Search, reply: Reply) -> Items:
    """One item for the task, or a bare failure if only the poll has failed."""
    if 200 <= reply.status < 300:
        return _checked(provider, [search], reply, provider.collect(search, reply))
    if provider.declares_empty(reply):
        return [Found([])]
    failure = provider.classify(reply)
    return [Failure("expired", failure.message)] if provider.declares_expired(reply) else failure


def read_ready(provider: QueuedProvider, reply: Reply) -> Sequence[Receipt] | Failure:
    return provider.ready(reply) if 200 <= reply.status < 300 else provider.classify(reply)


def _checked(provider: Provider, searches: Sequence[Search], reply: Reply, items: Items) -> Items:
    if isinstance(items, Failure):
        return items
    if len(items) != len(searches):
        raise ValueError(f"{len(items)} answers to {len(searches)} searches")
    if provider.beside_hits is not None and len(items) == 1:
        (item,) = items
        if isinstance(item, Found) and not item.hits:
            data = error_body(reply.body, limit=None)
            items = [empty(provider, searches[0], data, provider.beside_hits, item)]
    return [screened(provider, search, item) for search, item in zip(searches, items, strict=True)]


def screened(
    provider: Provider, search: Search, item: Found | Failure | Receipt
) -> Found | Failure | Receipt:
    """A page on which no hit leads anywhere is a failure, to be tried again, and not an empty answer."""
    if not isinstance(item, Found) or not item.hits or not provider.searches:
        return item
    opaque = len([1 for hit in item.hits if type(url := hit.url) is str and "?" in url and is_opaque(url)])
    if not any(type(hit.url) is str and destination(hit.url) for hit in item.hits):
        why = "they are opaque /goto links" if opaque else "no http(s) URL was found in them"
        message = f"none of the reply's {len(item.hits)} hits can be used: {why}"
        return Failure("bad_response", message, cost_usd=_paid(provider, search, item))
    if opaque:
        warning = f"{provider.kind} hid the address of some hits, which are dropped ({opaque} /goto links)"
        return replace(item, warnings=[*item.warnings, warning])
    return item


def empty(
    provider: Provider, search: Search, data: object, beside_hits: Collection[str], found: Found
) -> Found | Failure:
    """This answer without hits, unless its JSON holds results somewhere else than `beside_hits`."""
    if (path := next(_result_lists(data, beside_hits), None)) is None:
        return found
    message = (
        f'the reply holds results in "{shorten(path)}", a list that querymill cannot read. '
        f"{provider.unread_advice}"
    )
    return Failure("misconfigured", message, cost_usd=_paid(provider, search, found))


def _result_lists(value: object, known: Collection[str], path: str = "", depth: int = 4) -> Iterator[str]:
    if path in known or not depth:
        return
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _result_lists(inner, known, f"{path}.{name}" if path else name, depth - 1)
    elif isinstance(value, list) and any(_is_result(item, path) for item in value):
        yield path


def _is_result(item: object, path: str) -> bool:
    if not isinstance(item, dict) or not item:
        return False
    linked = any(type(value) is str and value.startswith(("http://", "https://")) for value in item.values())
    return path.endswith("results") or (linked and not _TITLES.isdisjoint(item))


def _paid(provider: Provider, search: Search, found: Found) -> float:
    return (provider.cost(search) or 0.0) if found.cost_usd is None else found.cost_usd


def _blamed(provider: Provider, request: Request, searches: Sequence[Search], reply: Reply) -> Failure:
    failure = provider.classify(reply)
    in_doubt = reply.status in (400, 422) and failure.kind in ("invalid", "rejected") and not failure.specific
    name = in_doubt and provider.searches and refused_parameter(request, searches, reply, failure.message)
    if not name:
        return failure
    advice = "Change the option or the setting that gives it."
    return Failure("misconfigured", f'the parameter "{name}" is refused ({failure.message}). {advice}')


_WORDS = frozenset({"q", "query", "queries", "keyword", "search_queries", "srsearch"})
_POINTERS = ("loc", "field", "param", "parameter")  # where validation libraries put the name at fault
_ABOUT_THE_WORDS = re.compile(r"\b(q|query|keyword)\b(?![ -](param|string))", re.IGNORECASE)
# A name such as "limit" is also plain English, so it counts only in a phrase that points at it.
_BLAMED = (
    r"""[`"']{0}[`"']"""
    r"|\b(invalid|unsupported|unknown|unrecogni[sz]ed|parameter|field|value for):? {0}\b"
    r"|\b{0} (param|field|must|should|cannot|can't|is (not|invalid|only|unsupported))"
)


def refused_parameter(request: Request, searches: Sequence[Search], reply: Reply, message: str) -> str | None:
    """The name of the parameter that this 400 or 422 refuses, if it names one other than the words."""
    sent = dict(parse_qsl(urlsplit(request.url).query)) | dict(_entries(error_body(request.body or b"")))
    texts = tuple(search.text for search in searches)
    words = _WORDS.intersection(sent) or {
        name for name, value in sent.items() if any(text in str(value) for text in texts)
    }
    if pointed := list(_pointed_at(error_body(reply.body))):
        known = {*sent, *request.headers} - words
        return next((name for name in pointed if name in known), None)
    if _ABOUT_THE_WORDS.search(message):
        return None
    for text in texts:  # an echo of the query is not the provider speaking
        message = re.sub(rf"(?<!\w){re.escape(text)}(?!\w)", " ", message)
    named = {found.start(): name for name in sent if name not in words and (found := _mention(name, message))}
    return named[min(named)] if named else None


def _mention(name: str, message: str) -> re.Match[str] | None:
    plain_word = name.isalpha() and name.islower()
    return re.search((_BLAMED if plain_word else r"\b{0}\b").format(re.escape(name)), message, re.IGNORECASE)


def _entries(value: object, depth: int = 6) -> Iterator[tuple[str, object]]:
    """Every key of some JSON, with its value."""
    if isinstance(value, dict) and depth:
        for name, item in value.items():
            yield name, item
            yield from _entries(item, depth - 1)
    elif isinstance(value, list) and depth:
        for item in value:
            yield from _entries(item, depth - 1)


def _pointed_at(error: object) -> Iterator[str]:
    for name, value in _entries(error):
        if name in _POINTERS:
            steps = [step for step in (value if isinstance(value, list) else [value]) if type(step) is str]
            yield from (step.rpartition(".")[2] for step in steps[-1:])
