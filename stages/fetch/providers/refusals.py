"""Telling whether a provider's complaint is about a parameter of the request, and not about the query."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import parse_qsl, urlsplit

from querymill.stages.fetch.providers.base import Reply, Request, Search
from querymill.stages.fetch.providers.failures import error_body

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
