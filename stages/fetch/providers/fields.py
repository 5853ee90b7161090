"""Finding the parts of a hit in JSON whose shape the user describes."""

import re
from collections.abc import Callable
from typing import Any, TypeAlias
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import asdict

from querymill.stages.fetch.providers.base import ProviderSettings, RawHit

Paths: TypeAlias = str | tuple[str, ...]
_Getter: TypeAlias = Callable[[Any], object]
_SLOT = re.compile(r"\{([^{}]+)\}")
_SNIPPET_LENGTH = 500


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


class HitReader:
    """`Fields`, made ready for use on many results."""

    def __init__(self, fields: Fields) -> None:
        self._getters = {
            name: [_getter(path, in_url=name == "url") for path in listed(paths)]
            for name, paths in asdict(fields).items()
        }

    def __call__(self, result: object, marked: object = None, score: object = None) -> RawHit:
        """An engine may add a cropped or highlighted copy, for the snippet, and a score of its own."""
        hit = RawHit(**dict[str, Any]({name: _first(each, result) for name, each in self._getters.items()}))
        hit.snippet = _head((marked and _first(self._getters["snippet"], marked)) or hit.snippet)
        hit.score = score if hit.score is None else hit.score
        return hit


def listed(paths: Paths) -> tuple[str, ...]:
    return ((paths,) if paths else ()) if isinstance(paths, str) else paths


def pick(value: Any, path: str) -> Any:
    """The value at "a.b.0.c", or None. A key may itself have dots, and "." is the value itself."""
    while path and path != ".":
        if isinstance(value, dict) and ("." not in path or path in value):
            return value.get(path)
        step, _, path = path.partition(".")
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value


def _head(snippet: object) -> object:
    """The field that stands for the snippet may hold a whole document."""
    if not isinstance(snippet, str) or len(snippet) <= _SNIPPET_LENGTH:
        return snippet
    head = snippet[:_SNIPPET_LENGTH]
    return (head.rpartition(" ")[0] or head) + "…"


def _first(getters: list[_Getter], result: object) -> object:
    for getter in getters:
        if (value := getter(result)) is not None and value != "":
            return value
    return None


def _getter(path: str, *, in_url: bool) -> _Getter:
    pieces = _SLOT.split(path)  # text and paths by turns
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
