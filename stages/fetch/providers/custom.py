"""Any JSON search API, declared in the config.

It pages in one of three ways: by number or offset, by a cursor that each reply gives, or by a link to the
next page. `Found.cursor` holds the cursor as JSON, so that it keeps its type, or the link without the key.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal
from urllib.parse import quote

import httpx
from msgspec import Struct, field
from msgspec.structs import replace

from querymill.stages.errors import ConfigError
from querymill.stages.fetch.providers import declared, wire
from querymill.stages.fetch.providers.base import (
    Found,
    Profile,
    Provider,
    ProviderSettings,
    Reply,
    Request,
    Search,
)
from querymill.stages.fetch.providers.failures import shorten, words
from querymill.stages.fetch.providers.fitting import Codes, SiteLists
from querymill.stages.fetch.providers.replies import lists_in
from querymill.stages.fetch.providers.wire import FeatureBlock
from querymill.stages.options import OPTIONS
from querymill.stages.records import Failure
from querymill.stages.text import load_json
from querymill.stages.urls import destination, is_opaque

_OPTIONS = tuple(name for name, option in OPTIONS.items() if option.otherwise != "done")
_PAGING = ("page", "page0", "offset", "cursor")
_PLACEHOLDERS = ("query", "key", "count", *_PAGING, *_OPTIONS)
_NEXT_PATHS = (
    *("next", "next_url", "next_page", "nextLink", "@odata.nextLink"),
    *("links.next", "_links.next.href", "meta.next", "paging.next", "pagination.next"),
)
_NEXT_IN_HEADER = re.compile(r"""<([^<>]*)>[^<]*?\brel="?[^",;]*\bnext\b""", re.IGNORECASE)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SECRET_NAME = re.compile(r"authorization|(^|[-_]|api)(key|token|secret)$", re.IGNORECASE)
_HeaderRole = Literal["limit", "remaining", "reset", "retry_after"]
_Coded = Literal["type", "country", "language", "device"]
_STANDARD_HEADERS = {
    "limit": "x-ratelimit-limit",
    "remaining": "x-ratelimit-remaining",
    "reset": "x-ratelimit-reset",
    "retry_after": "retry-after",
}


class DeclaredError(Struct, forbid_unknown_fields=True):
    """What a failure means, where the usual reading of its status is wrong."""

    kind: Literal["rate_limited", "quota", "auth", "overloaded", "server", "invalid", "rejected"]
    status: int | None = None
    contains: str = ""


class CustomSettings(ProviderSettings, kw_only=True):
    path: str = ""
    method: Literal["GET", "POST"] | None = None  # POST if there is a body
    headers: dict[str, str] = field(default_factory=dict)
    query: dict[str, Any] = field(default_factory=dict)  # the URL's parameters
    body: dict[str, Any] | None = None
    results: str = "results"
    missing_is_empty: bool = False
    fields: declared.Fields = field(default_factory=declared.Fields)
    extra_fields: dict[str, wire.Paths] = field(default_factory=dict)  # for `results.extra`, by name
    error_path: str = ""
    cost_path: str = ""
    errors: list[DeclaredError] = field(default_factory=list)
    page_size: int | None = None
    max_results: int | None = None
    cursor_path: str = ""
    first_cursor: str | int | None = None  # where the first page needs one, such as "*"
    next_path: wire.Paths = ()  # of the link to the next page, if it is in none of the usual places
    limit_headers: dict[_HeaderRole, str] = field(default_factory=dict)
    position_path: str = ""  # within a result
    features: list[FeatureBlock] = field(default_factory=list)
    ignore: list[str] = field(default_factory=list)  # the paths of lists that hold no hits
    codes: dict[_Coded, dict[str, str]] = field(default_factory=dict)
    domain_paths: bool = False


class Custom(Provider):
    kind = "custom"
    Settings = CustomSettings
    settings: CustomSettings
    profile = Profile(base_url=None, needs_key=False, own_engine=True)

    def __init__(self, settings: CustomSettings) -> None:
        super().__init__(settings)
        used = _check(settings)
        self.honours = frozenset(used)
        self.profile = replace(self.profile, needs_key="key" in used or bool(settings.api_key_env))
        self.page_size, self.max_results = settings.page_size, settings.max_results
        self.billed_page = None if settings.cost == 0 else settings.page_size
        self.charge_path = settings.cost_path
        self.beside_hits = wire.paths_of(settings.features, *settings.ignore)
        self.closed_lists = [(name, _codes(name, table)) for name, table in settings.codes.items()]
        self.site_lists = SiteLists("both" if settings.domain_paths else "none")
        self._follows_links = used.isdisjoint(_PAGING)
        self._key_params = {name: text for name, text in settings.query.items() if "{key}" in str(text)}
        self._read = declared.HitReader(settings.fields, settings.extra_fields)
        self._has_had_hits = False  # after which a reply that cannot be read is no longer the settings' fault
        self._has_had_a_link = False
        self._renames = {
            name.lower(): _STANDARD_HEADERS[role] for role, name in settings.limit_headers.items()
        }

    def limit_headers(self, headers: Mapping[str, str]) -> Mapping[str, str]:
        renamed = {standard: headers[name] for name, standard in self._renames.items() if name in headers}
        return {**headers, **renamed} if renamed else headers

    def unread_advice(self) -> str:
        return "Name its path in `results`, in `features` or in `ignore`."

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        settings, search = self.settings, searches[0]
        size = self.per_page(search.options)
        options = self.fitted(search.options)
        link = search.cursor if self._follows_links else None
        values = {name: getattr(options, name) for name in _OPTIONS}
        values |= {"query": search.text, "key": key, "count": size or None, "offset": search.page * size}
        values |= {"page": search.page + 1, "page0": search.page, "cursor": settings.first_cursor}
        if search.cursor and not link:
            values["cursor"] = load_json(search.cursor.replace("[key]", key or "").encode())
        headers = {} if "key" in self.honours else wire.bearer(key)
        for name, text in settings.headers.items():
            escape = str if "{key}" in text else _in_header
            if declared.fill(text, values) is not None:
                headers[name.lower()] = declared.fill_text(text, values, escape).strip()
        if link:  # in which an echo of the key was hidden, as in all that a reply holds
            url, params = link.replace("[key]", _in_path(key or "")), _filled(self._key_params, values)
        else:
            url = self.base_url + declared.fill_text(settings.path, values, _in_path)
            params = (settings.params if settings.body is None else {}) | _filled(settings.query, values)
        if settings.body is not None:
            body = settings.params | _filled(settings.body, values)
            return wire.post(wire.with_query(url, params), headers, body)
        return replace(wire.get(url, headers, params), method=settings.method or "GET")

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found] | Failure:
        settings, search, data = self.settings, searches[0], load_json(reply.body)
        if settings.error_path and (error := wire.pick(data, settings.error_path)):
            said = words(error) or shorten(str(error))
            return self._by_rules(reply, Failure("bad_response", f"HTTP {reply.status}: {said}"))
        results = wire.pick(data, settings.results)
        if results is None and settings.missing_is_empty:
            results = []
        if not isinstance(results, list):
            return self._by_rules(reply, self._without_results(data))
        hits = [self._read(result) for result in results]
        if hits and not self._has_had_hits:
            urls = [hit.url for hit in hits if type(hit.url) is str]
            if not any(destination(url) or is_opaque(url) for url in urls):
                return replace(_without_urls(results[0]), cost_usd=self.cost(search) or 0.0)
            self._has_had_hits = True
        if settings.position_path:
            for hit, result in zip(hits, results, strict=True):
                hit.position = wire.pick(result, settings.position_path)
        found = Found(hits, self.charge(search, data), features=wire.features(data, settings.features))
        return [self._with_next_page(search, reply, data, found) if hits else found]

    def _with_next_page(self, search: Search, reply: Reply, data: object, found: Found) -> Found:
        if self.settings.cursor_path:
            value = wire.pick(data, self.settings.cursor_path)
            cursor = wire.encode_json(value).decode() if value else None
        elif self._follows_links:
            cursor, obstacle = self._link_to_follow(search, reply, data, len(found.hits))
            wanted = self.count(search.options) - search.page * self.per_page(search.options)
            if obstacle and len(found.hits) < wanted:
                found.warnings = [f"{self.kind} may have more hits ({obstacle})"]
        else:
            return replace(found, more=len(found.hits) >= self.per_page(search.options) > 0)
        more = cursor not in (None, search.cursor)
        return replace(found, more=more, offered=more, cursor=cursor if more else None)

    def _link_to_follow(
        self, search: Search, reply: Reply, data: object, hits: int
    ) -> tuple[str | None, str]:
        """The link to the next page; or None, with the reason if that may not be the end of the hits."""
        if not (link := self._next_link(reply, data)):
            doubtful = hits == self.page_size and not self._has_had_a_link and not search.page
            return None, "its page is full, and has no link to a next" if doubtful else ""
        self._has_had_a_link = True
        if not self.page_size:
            return None, "set page_size, and its link to the next page is followed"
        own = self._own_link(search, link)
        return own, "" if own else "its next page is on another server, to which nothing is sent"

    def _next_link(self, reply: Reply, data: object) -> str | None:
        if own := wire.listed(self.settings.next_path):
            return next((link for path in own if type(link := wire.pick(data, path)) is str), None)
        if in_header := _NEXT_IN_HEADER.search(reply.headers.get("link", "")):
            return in_header[1]
        values = (wire.pick(data, path) for path in _NEXT_PATHS)
        return next(
            (link for link in values if type(link) is str and link.startswith(("http", "/", "?"))), None
        )

    def _own_link(self, search: Search, link: str) -> str | None:
        """The whole link without the key's parameters, or None if it would take the key to another origin."""
        here = httpx.URL(self.request([search], "[key]").url)
        try:
            there = here.join(link)
        except httpx.InvalidURL:
            return None
        if (there.scheme, there.host, there.port, there.userinfo) != (here.scheme, here.host, here.port, b""):
            return None
        for name in self._key_params.keys() & there.params.keys():
            there = there.copy_remove_param(name)
        return str(there).replace("%5Bkey%5D", "[key]")

    def _without_results(self, data: object) -> Failure:
        message = wire.no_results(data, self.settings.results)
        lists = lists_in(data, {"error", "errors", "detail", "details", *(self.beside_hits or ())})
        if self._has_had_hits or wire.pick(data, "error") or not (other := next(lists, None)):
            return Failure("bad_response", message)
        path = shorten(other[0]) or "."
        return Failure("misconfigured", f'{message}. If "{path}" holds the hits, set results = "{path}".')

    def classify(self, reply: Reply) -> Failure:
        return self._by_rules(reply, super().classify(reply))

    def _by_rules(self, reply: Reply, failure: Failure) -> Failure:
        for rule in self.settings.errors:
            if rule.status in (None, reply.status) and rule.contains.encode().lower() in reply.body.lower():
                return replace(failure, kind=rule.kind)
        return failure


def _without_urls(result: object) -> Failure:
    fields = dict(_leaves(result))
    if path := next(
        (path for path, value in fields.items() if type(value) is str and destination(value)), None
    ):
        advice = f'If "{path}" is it, add fields = {{ url = "{path}" }}.'
    else:
        advice = 'Make one from them, as in fields = { url = "https://example.org/item/{id}" }.'
    message = (
        f"the hits have no URL where `fields.url` looks; their fields are: {shorten(', '.join(fields))}."
    )
    return Failure("misconfigured", f"{message} {advice}")


def _leaves(value: object, path: str = "", depth: int = 4) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict) and depth:
        for name, inner in value.items():
            yield from _leaves(inner, f"{path}.{name}" if path else name, depth - 1)
    else:
        yield path or ".", value


def _check(settings: CustomSettings) -> set[str]:
    """Return the placeholders that the request uses, or say what is wrong with it."""
    parts = {
        "path": settings.path,
        "headers": settings.headers,
        "query": settings.query,
        "body": settings.body,
    }
    used = set[str]().union(*(declared.names_in(part, _PLACEHOLDERS, name) for name, part in parts.items()))
    if "query" not in used:
        raise ConfigError('The request never sends the search words. Add, say, query = { q = "{query}" }.')
    if "key" in used and not settings.api_key_env:
        raise ConfigError("The request uses {key}. Add api_key_env, the variable that holds it.")
    if settings.path[:1] not in ("", "/"):
        raise ConfigError(f'path is "{settings.path}". Start it with "/", and put the host in base_url.')
    if settings.method == "GET" and settings.body is not None:
        raise ConfigError('A GET has no body. Move its fields to `query`, or use method = "POST".')
    if ("cursor" in used) != bool(settings.cursor_path):
        raise ConfigError(
            "{cursor} in the request and cursor_path, where the reply has it, go together. "
            "For a whole link to the next page, use next_path."
        )
    if settings.next_path and used.intersection(_PAGING):
        raise ConfigError(
            "The request asks for its pages itself, so next_path would not be used. Take it out."
        )
    if (used.intersection(_PAGING) or settings.next_path) and not settings.page_size:
        raise ConfigError("The request asks for pages. Add page_size, the most hits on one page.")
    for name in ("page_size", "max_results"):
        if (number := getattr(settings, name)) is not None and number < 1:
            raise ConfigError(f"{name} is {number}. It must be 1 or more.")
    if any(rule.status is None and not rule.contains for rule in settings.errors):
        raise ConfigError("A rule in `errors` would match every failure. Give it `status` or `contains`.")
    for name, text in settings.headers.items():
        if not _HEADER_NAME.fullmatch(name) or not (text.isascii() and text.isprintable()):
            raise ConfigError(
                f"The header {name!r} has a character that HTTP does not allow. Use plain ASCII."
            )
        if "{key}" in text and declared.names_in(text, _PLACEHOLDERS, "headers") != {"key"}:
            raise ConfigError(
                f"The header {name!r} mixes {{key}} with other placeholders. Give each its own."
            )
    for name, value in (*settings.headers.items(), *settings.query.items()):
        if _SECRET_NAME.search(name) and isinstance(value, str) and "{" not in value and "key" not in used:
            raise ConfigError(
                f'"{name}" seems to hold a key, and settings are recorded. '
                f'Write "{{key}}" there, and name its variable in api_key_env.'
            )
    return used


def _codes(option: str, table: dict[str, str]) -> Codes:
    """Its keys may be written in any case, as the option's values may."""
    if option != "type":
        table = {ours.upper() if option == "country" else ours.lower(): code for ours, code in table.items()}
    return Codes((), table)


def _filled(table: dict[str, Any], values: Mapping[str, object]) -> dict[str, Any]:
    filled = declared.fill(table, values)
    return filled if isinstance(filled, dict) else {}


def _in_path(text: str) -> str:
    return quote(text, safe="") if text.strip(".") else "%2E" * len(text)


def _in_header(text: str) -> str:
    return quote(text, safe=" !\"#$&'()*+,/:;<=>?@[\\]^`{|}")
