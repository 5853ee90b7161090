"""What users declare in the config for their own API or engine: request templates, and a hit's fields.

A template's values go into its parsed structure, once, so no query can change the shape of a request.
"""

import re
from collections.abc import Callable, Collection, Mapping
from datetime import date
from typing import Any, TypeAlias
from urllib.parse import quote

from msgspec import Struct, field
from msgspec.structs import asdict

from querymill.stages.errors import ConfigError
from querymill.stages.fetch.providers.base import ProviderSettings
from querymill.stages.fetch.providers.wire import Paths, RawHit, listed, pick

# {name}, {name:%d.%m.%Y} for a date, or {{name}} for the text "{name}". Other braces are plain text.
_SLOT = re.compile(r"\{(\{\w+\})\}|\{(\w+)(?::(%[^{}]*))?\}")
_EMPTY = (None, "", ())
_PATH_SLOT = re.compile(r"\{([^{}]+)\}")
_SNIPPET_LENGTH = 500
_Getter: TypeAlias = Callable[[Any], object]


# Requests.


def names_in(template: object, known: Collection[str], where: str) -> set[str]:
    """The placeholders that a template uses. An unknown one is a ConfigError."""
    if isinstance(template, dict):
        template = list(template.values())
    if isinstance(template, list):
        return set().union(*(names_in(item, known, where) for item in template))
    found = (
        {match[2] for match in _SLOT.finditer(template) if match[2]} if isinstance(template, str) else set()
    )
    for name in sorted(found.difference(known)):
        choices = ", ".join(f"{{{choice}}}" for choice in known)
        raise ConfigError(
            f"{where} uses {{{name}}}, which is not one of {choices}. For that text, write {{{{{name}}}}}."
        )
    return found


def fill(template: object, values: Mapping[str, object]) -> object:
    """Fill a JSON-like template. None means that nothing is left of it.

    A string that is one placeholder takes the value's type. An entry whose placeholders are all empty
    is left out.
    """
    if isinstance(template, dict) and template:
        return {
            name: done for name, item in template.items() if (done := fill(item, values)) is not None
        } or None
    if isinstance(template, list) and template:
        return [done for item in template if (done := fill(item, values)) is not None] or None
    if not isinstance(template, str) or "{" not in template:
        return template
    if (whole := _SLOT.fullmatch(template)) and whole[2] and not whole[3]:
        value = values[whole[2]]
        return None if value in _EMPTY else list(value) if isinstance(value, tuple) else value
    used = [match[2] for match in _SLOT.finditer(template) if match[2]]
    if used and all(values[name] in _EMPTY for name in used):
        return None
    return fill_text(template, values)


def fill_text(template: str, values: Mapping[str, object], escape: Callable[[str], str] = str) -> str:
    """Fill one string, passing each value through `escape`. Lists are joined by commas."""

    def text(match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        value = values[match[2]]
        if isinstance(value, date) and match[3]:
            return escape(value.strftime(match[3]))
        return escape(",".join(value) if isinstance(value, tuple) else "" if value is None else str(value))

    return _SLOT.sub(text, template)


# Hits.


class Fields(Struct, frozen=True, forbid_unknown_fields=True):
    """The `fields` table: for each part of a hit, a dotted path, a template of paths, or several to try."""

    url: Paths = ("url", "link")
    title: Paths = ("title", "name")
    snippet: Paths = ("snippet", "description", "content", "text", "body")
    text: Paths = ()
    published: Paths = ("published_at", "published", "date")
    score: Paths = ()
    id: Paths = "id"


class IndexSettings(ProviderSettings, kw_only=True):
    """For an engine that holds the user's own documents."""

    index: str = ""
    fields: Fields = Fields()  # paths within a document
    extra_fields: dict[str, Paths] = field(default_factory=dict)  # for `results.extra`, by name


class HitReader:
    """Reads results by the paths in `fields` and `extra_fields`."""

    def __init__(self, fields: Fields, extra_fields: Mapping[str, Paths]) -> None:
        self._fields = {name: _getters(paths, in_url=name == "url") for name, paths in asdict(fields).items()}
        self._extra = {name: _getters(paths) for name, paths in extra_fields.items()}

    def __call__(self, result: object, marked: object = None, score: object = None) -> RawHit:
        """An engine may add a cropped or highlighted copy, for the snippet, and a score of its own."""
        hit = RawHit(**{name: _first(getters, result) for name, getters in self._fields.items()})
        hit.snippet = _head((marked and _first(self._fields["snippet"], marked)) or hit.snippet)
        hit.score = score if hit.score is None else hit.score
        hit.extra = {name: _first(getters, result) for name, getters in self._extra.items()} or None
        return hit


def _getters(paths: Paths, *, in_url: bool = False) -> list[_Getter]:
    return [_getter(path, in_url=in_url) for path in listed(paths)]


def _head(snippet: object) -> object:
    """The field that stands for the snippet may hold a whole document."""
    if not isinstance(snippet, str) or len(snippet) <= _SNIPPET_LENGTH:
        return snippet
    head = snippet[:_SNIPPET_LENGTH]
    return (head.rpartition(" ")[0] or head) + "…"


def _first(getters: list[_Getter], result: object) -> Any:
    for getter in getters:
        if (value := getter(result)) is not None and value != "":
            return value
    return None


def _getter(path: str, *, in_url: bool) -> _Getter:
    pieces = _PATH_SLOT.split(path)  # text and paths by turns
    if len(pieces) == 1:
        return lambda result: pick(result, path)

    def fill(result: object) -> str | None:
        filled = pieces.copy()
        for at in range(1, len(pieces), 2):
            value = pick(result, pieces[at])
            if value == "" or type(value) not in (str, int, float):
                return None
            filled[at] = quote(str(value), safe="/:") if in_url else str(value)
        return "".join(filled)

    return fill


def no_index(index: str) -> str:
    return f'The server has no index "{index}" to search. Correct the setting `index`.'
