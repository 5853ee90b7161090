"""Any JSON search API, declared in the config."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal
from urllib.parse import quote

from msgspec import Struct, field
from msgspec.structs import replace

from querymill.stages.errors import ConfigError
from querymill.stages.fetch.providers import template, wire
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
from querymill.stages.fetch.providers.features import FeatureBlock, paths_of, read_blocks
from querymill.stages.fetch.providers.fields import Fields, HitReader, pick
from querymill.stages.fetch.providers.fitting import Codes, SiteLists
from querymill.stages.options import OPTIONS
from querymill.stages.records import Failure
from querymill.stages.text import load_json

_OPTIONS = tuple(name for name, option in OPTIONS.items() if option.otherwise != "done")
_PAGING = ("page", "page0", "offset")
_PLACEHOLDERS = ("query", "key", "count", *_PAGING, *_OPTIONS)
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


class ErrorRule(Struct, forbid_unknown_fields=True):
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
    fields: Fields = Fields()
    error_path: str = ""
    cost_path: str = ""
    errors: list[ErrorRule] = field(default_factory=list)
    page_size: int | None = None
    max_results: int | None = None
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
    unread_advice = "Name its path in `results`, in `features` or in `ignore`."
    profile = Profile(base_url=None, needs_key=False, own_engine=True)

    def __init__(self, settings: CustomSettings) -> None:
        super().__init__(settings)
        used = _check(settings)
        self.honours = frozenset(used)
        self.profile = replace(self.profile, needs_key="key" in used or bool(settings.api_key_env))
        self.page_size = settings.page_size if used.intersection(_PAGING) else None
        self.billed_page = None if settings.cost == 0 else self.page_size
        self.max_results = (
            settings.max_results if self.page_size else settings.max_results or settings.page_size
        )
        self.beside_hits = paths_of(settings.features, *settings.ignore)
        self.closed_lists = [(name, _codes(name, table)) for name, table in settings.codes.items()]
        self.site_lists = SiteLists("both" if settings.domain_paths else "none")
        self._read = HitReader(settings.fields)
        self._renames = {
            name.lower(): _STANDARD_HEADERS[role] for role, name in settings.limit_headers.items()
        }

    def limit_headers(self, headers: Mapping[str, str]) -> Mapping[str, str]:
        renamed = {standard: headers[name] for name, standard in self._renames.items() if name in headers}
        return {**headers, **renamed} if renamed else headers

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        settings, search = self.settings, searches[0]
        size = self.per_page(search.options)
        options = self.fitted(search.options)
        values = {name: getattr(options, name) for name in _OPTIONS}
        values |= {"query": search.text, "key": key, "count": size or None, "offset": search.page * size}
        values |= {"page": search.page + 1, "page0": search.page}
        headers = {} if "key" in self.honours else wire.bearer(key)
        for name, text in settings.headers.items():
            escape = str if "{key}" in text else _in_header
            if template.fill(text, values) is not None:
                headers[name.lower()] = template.fill_text(text, values, escape).strip()
        url = self.base_url + template.fill_text(settings.path, values, _in_path)
        params = _filled(settings.query, values)
        if settings.body is not None:
            return wire.post(
                wire.with_query(url, params), headers, settings.params | _filled(settings.body, values)
            )
        request = wire.get(url, headers, settings.params | params)
        request.method = settings.method or "GET"
        return request

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found] | Failure:
        settings, data = self.settings, load_json(reply.body)
        if settings.error_path and (error := pick(data, settings.error_path)):
            said = words(error) or shorten(str(error))
            return self._by_rules(reply, Failure("bad_response", f"HTTP {reply.status}: {said}"))
        results = pick(data, settings.results)
        if results is None and settings.missing_is_empty:
            results = []
        if not isinstance(results, list):
            return self._by_rules(
                reply, Failure("bad_response", str(wire.no_results(data, settings.results)))
            )
        cost = wire.amount(pick(data, settings.cost_path)) if settings.cost_path else None
        more = self.page_size is not None and len(results) >= self.per_page(searches[0].options) > 0
        hits = [self._read(result) for result in results]
        if settings.position_path:
            for hit, result in zip(hits, results, strict=True):
                hit.position = pick(result, settings.position_path)
        return [Found(hits, cost, more, features=read_blocks(data, settings.features))]

    def classify(self, reply: Reply) -> Failure:
        return self._by_rules(reply, super().classify(reply))

    def _by_rules(self, reply: Reply, failure: Failure) -> Failure:
        for rule in self.settings.errors:
            if rule.status in (None, reply.status) and rule.contains.encode().lower() in reply.body.lower():
                return replace(failure, kind=rule.kind)
        return failure


def _check(settings: CustomSettings) -> set[str]:
    """Return the placeholders that the request uses, or say what is wrong with it."""
    parts = {
        "path": settings.path,
        "headers": settings.headers,
        "query": settings.query,
        "body": settings.body,
    }
    used = set[str]().union(*(template.names_in(part, _PLACEHOLDERS, name) for name, part in parts.items()))
    if "query" not in used:
        raise ConfigError('The request never sends the search words. Add, say, query = { q = "{query}" }.')
    if "key" in used and not settings.api_key_env:
        raise ConfigError("The request uses {key}. Add api_key_env, the variable that holds it.")
    if settings.path[:1] not in ("", "/"):
        raise ConfigError(f'path is "{settings.path}". Start it with "/", and put the host in base_url.')
    if settings.method == "GET" and settings.body is not None:
        raise ConfigError('A GET has no body. Move its fields to `query`, or use method = "POST".')
    if used.intersection(_PAGING) and not settings.page_size:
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
        if "{key}" in text and template.names_in(text, _PLACEHOLDERS, "headers") != {"key"}:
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
    filled = template.fill(table, values)
    return filled if isinstance(filled, dict) else {}


def _in_path(text: str) -> str:
    return quote(text, safe="") if text.strip(".") else "%2E" * len(text)


def _in_header(text: str) -> str:
    return quote(text, safe=" !\"#$&'()*+,/:;<=>?@[\\]^`{|}")
