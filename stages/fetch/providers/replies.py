"""The rules by which any adapter's reading of a reply becomes an answer or a failure. Start at `read_reply`.

An adapter knows where its provider puts things. What holds for all providers is decided here, once:

- An answer with no hits is believed only if the reply reports no error and holds no results elsewhere.
- An answer is not taken if it is another search's, or if none of its hits leads anywhere.
- A charge that the reply states is counted, whatever else is wrong with the reply.
- A refusal is traced to the parameter that it is about, and from there to the option that gave the value.
  The engine can then fail only the rows with that value, or stop if the set-up is at fault.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from msgspec.structs import asdict, replace

from querymill.stages.fetch.providers.base import Found, Provider, Reply, Request, Search
from querymill.stages.fetch.providers.batches import words_of
from querymill.stages.fetch.providers.failures import error_body, says_nothing_found, shorten, words
from querymill.stages.fetch.providers.fitting import SiteLists, without
from querymill.stages.fetch.providers.queues import Items, QueuedProvider, Receipt
from querymill.stages.fetch.providers.wire import pick
from querymill.stages.options import OPTIONS
from querymill.stages.records import Failure, Options
from querymill.stages.urls import destination, is_opaque

UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)  # from `decode`

_TITLES = frozenset({"title", "name", "heading", "headline"})
_QUERY_NAMES = frozenset(
    {"q", "query", "queries", "keyword", "search", "search_queries", "srsearch", "query.bibliographic"}
)
_POINTERS = ("loc", "path", "field", "param", "parameter")  # where validation libraries name what is wrong
_ABOUT_THE_QUERY = re.compile(r"\b(q|query|keyword)\b(?![ -](param|string))", re.IGNORECASE)
# A name such as "limit" is also plain English, so it counts only in a phrase that points at it.
_BLAMED = (
    r"""[`"']{0}[`"']"""
    r"|\b(invalid|unsupported|unknown|unrecogni[sz]ed|parameter|field|value for):? {0}\b"
    r"|\b{0} (param|field|must|should|cannot|can't|not (found|supported|valid|recogni))"
    r"|\b{0} (is|was|does) (not|invalid|only|unknown|unsupported)"
)


def build_request(
    provider: Provider, searches: Sequence[Search], key: str | None, tags: Sequence[str] = ()
) -> Request:
    """With `tags`, the searches are submitted to the provider's queue."""
    provider.recent_queries.append(hash(searches[0].text))
    if provider.site_lists.paths == "none":  # it has not said that it takes a domain with a path
        searches = [replace(search, options=SiteLists().fit(search.options)) for search in searches]
    if tags and isinstance(provider, QueuedProvider):
        return provider.submit(searches, tags, key)
    return provider.request(searches, key)


def read_reply(
    provider: Provider, request: Request, searches: Sequence[Search], reply: Reply, tags: Sequence[str] = ()
) -> Items:
    """One item for each search, or one failure for them all.

    Raises what `decode` raises, unless the reply states a charge.
    """
    items: Items
    if 200 <= reply.status < 300:
        try:
            if tags and isinstance(provider, QueuedProvider):
                items = provider.receipts(searches, tags, reply)
            else:
                items = provider.decode(searches, reply)
            items = _checked(provider, searches, reply, items)
        except UNREADABLE as error:
            if not _charge(provider, searches, reply):
                raise
            items = Failure("bad_response", f"HTTP {reply.status}: {error}")
    elif provider.declares_empty(reply):
        return [Found([], cost_usd=0.0) for _ in searches]
    elif reply.status == 404 and provider.moves_from(request):
        return Failure("server", "HTTP 404: its other usual address will be tried")
    else:
        items = _traced(provider, searches, reply, provider.classify(reply))
    if isinstance(items, Failure) and (charge := _charge(provider, searches, reply)):
        return replace(items, cost_usd=charge / len(searches))
    return items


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


def _charge(provider: Provider, searches: Sequence[Search], reply: Reply) -> float | None:
    return provider.charge(searches[0], error_body(reply.body, limit=None))


# Answers.


def _checked(provider: Provider, searches: Sequence[Search], reply: Reply, items: Items) -> Items:
    if isinstance(items, Failure):
        return _traced(provider, searches, reply, items)
    if len(items) != len(searches):
        raise ValueError(f"{len(items)} answers to {len(searches)} searches")
    checked, lone = [], len(items) == 1
    for search, item in zip(searches, items, strict=True):
        if isinstance(item, Failure):
            item = _traced(provider, [search], reply, item)
        elif isinstance(item, Found) and provider.searches:
            item = _checked_hits(provider, search, item)
            if isinstance(item, Found) and not item.hits and provider.beside_hits is not None and lone:
                data = error_body(reply.body, limit=None)
                item = checked_empty(provider, search, data, provider.beside_hits, item)
        checked.append(item)
    return checked


def _checked_hits(provider: Provider, search: Search, found: Found) -> Found | Failure:
    # Providers reword what they echo, so only the exact text of another search proves a mix-up.
    echo = found.echo
    foreign = type(echo) is str and echo != search.text and hash(echo) in provider.recent_queries
    if foreign and not set(words_of(echo)) <= set(words_of(search.text)):
        return _paid_failure(provider, search, found, "the reply echoes another query")
    hits = found.hits
    opaque = len([1 for hit in hits if type(url := hit.url) is str and "?" in url and is_opaque(url)])
    if hits and not any(type(hit.url) is str and destination(hit.url) for hit in hits):
        why = "they are opaque /goto links" if opaque else "no http(s) URL was found in them"
        return _paid_failure(
            provider, search, found, f"none of the reply's {len(hits)} hits can be used: {why}"
        )
    if opaque:
        warning = (
            f"{provider.kind} hid the address of some hits, which are not in results ({opaque} /goto links)"
        )
        return replace(found, warnings=[*found.warnings, warning])
    return found


def checked_empty(
    provider: Provider, search: Search, data: object, beside_hits: Collection[str], found: Found
) -> Found | Failure:
    """This answer without hits, unless its JSON has an error, or results elsewhere than `beside_hits`."""
    for name in ("error", "errors"):
        if name not in beside_hits and (said := words(pick(data, name))) and not says_nothing_found(said):
            failure = _paid_failure(provider, search, found, f"no results, and an error: {said}")
            known = provider.explained(failure, error=data)
            return failure if known.kind == failure.kind else known
    unread = (path for path, items in lists_in(data, beside_hits) if _are_results(path, items))
    if (path := next(unread, None)) is None:
        return found
    message = f'the reply has no hits, but results in "{shorten(path)}", a list that querymill cannot read'
    failure = _paid_failure(provider, search, found, message)
    if advice := provider.unread_advice():  # every search would end the same way
        return replace(failure, kind="misconfigured", message=f"{message}. {advice}")
    return failure


def lists_in(
    value: object, known: Collection[str], path: str = "", depth: int = 4
) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Each list of objects in some JSON, with its path, but for those at or under a known path."""
    if path in known or not depth:
        return
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from lists_in(inner, known, f"{path}.{name}" if path else name, depth - 1)
    elif isinstance(value, list) and (items := [item for item in value if item and isinstance(item, dict)]):
        yield path, items


def _are_results(path: str, items: list[dict[str, Any]]) -> bool:
    return path.endswith("results") or any(
        type(value) is str and value.startswith(("http://", "https://"))
        for item in items
        if not _TITLES.isdisjoint(item)
        for value in item.values()
    )


def _paid_failure(provider: Provider, search: Search, found: Found, message: str) -> Failure:
    cost = provider.cost(search) if found.cost_usd is None else found.cost_usd
    return Failure("bad_response", message, cost_usd=cost or 0.0)


# Refusals.


def _traced(provider: Provider, searches: Sequence[Search], reply: Reply, failure: Failure) -> Failure:
    """The failure as "misconfigured", if it refuses something other than the query."""
    refusal = failure.kind in ("invalid", "rejected") and reply.status in (200, 400, 422)
    if not refusal or failure.specific or not provider.searches:
        return failure
    sent = _parameters(provider, searches)
    said = _own_words(failure.message, searches, sent)
    parameter = _refused_parameter(sent, searches, reply, said)
    blamed = [_refused_option(provider, search, parameter, said) for search in searches]
    if option := next(filter(None, blamed), None):
        if len({getattr(search.options, option) for search in searches}) > 1:
            return failure  # the engine splits the batch, and then the value shows
        return replace(failure, kind="misconfigured", option=option)
    if not parameter:
        return failure
    message = f'the parameter "{parameter}" is refused ({failure.message}). Change the setting that gives it.'
    return replace(failure, kind="misconfigured", message=message)


def _parameters(provider: Provider, searches: Sequence[Search]) -> dict[str, object]:
    """All that a request for these searches says, by name: in its headers, its URL and its JSON."""
    request = build_request(provider, searches, None)
    in_url = dict(parse_qsl(urlsplit(request.url).query))
    return {**request.headers, **in_url, **dict(_entries(error_body(request.body or b"", limit=None)))}


def _own_words(message: str, searches: Sequence[Search], sent: dict[str, object]) -> str:
    """The message without any echo of a query; or "", if it is about the query."""
    if _ABOUT_THE_QUERY.search(message):
        return ""
    texts = [text for name in _QUERY_NAMES if type(text := sent.get(name)) is str]
    for text in (*texts, *(search.text for search in searches)):
        message = re.sub(rf"(?<!\w){re.escape(text)}(?!\w)", " ", message)
    return message


def _refused_parameter(
    sent: dict[str, object], searches: Sequence[Search], reply: Reply, said: str
) -> str | None:
    holding_the_query = _QUERY_NAMES.intersection(sent) or {
        name for name, value in sent.items() if any(search.text in str(value) for search in searches)
    }
    names = sent.keys() - holding_the_query
    if reply.status != 200 and (pointed := list(_pointed_at(error_body(reply.body)))):
        return next((name for name in pointed if name in names), None)
    mentions = {found.start(): name for name in sorted(names) if (found := _mention(name, said))}
    return mentions[min(mentions)] if mentions else None


def _refused_option(provider: Provider, search: Search, parameter: str | None, said: str) -> str | None:
    """The option without which the parameter would differ; with no parameter, one that is named or quoted.

    Building the request again without each option finds this out for any adapter, with no table of names.
    """
    sent, unset = _parameters(provider, [search]), asdict(Options())
    for name, value in asdict(search.options).items():
        if value == unset[name] or name not in OPTIONS:
            continue
        other = _parameters(provider, [replace(search, options=without(name)(search.options))])
        if parameter:
            if other.get(parameter) != sent.get(parameter):
                return name
        elif other != sent and (_mention(name, said) or _quotes(value, said)):
            return name
    return None


def _mention(name: str, said: str) -> re.Match[str] | None:
    plain_word = name.isalpha() and name.islower()
    return re.search((_BLAMED if plain_word else r"\b{0}\b").format(re.escape(name)), said, re.IGNORECASE)


def _quotes(value: object, said: str) -> bool:
    """A value that could be a word of the message, such as the code "no", counts only in quotation marks."""
    for text in value if isinstance(value, tuple) else [value] if isinstance(value, str) else ():
        plain_word = len(text) <= 3 or (text.isalpha() and text.islower())
        pattern = r"""[`"']{0}[`"']""" if plain_word else r"(?<!\w){0}(?!\w)"
        if re.search(pattern.format(re.escape(text)), said, re.IGNORECASE if plain_word else 0):
            return True
    return False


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
        if name in _POINTERS and (name != "path" or isinstance(value, list)):  # or it is the URL's
            steps = [step for step in (value if isinstance(value, list) else [value]) if type(step) is str]
            yield from (step.rpartition(".")[2] for step in steps[-1:])
