"""What a provider adapter is: it builds a request, decodes the reply and classifies a failure. No I/O.

An adapter states what it can as class attributes of `Provider`, and writes `request` and `decode`.
"""

import copy
import os
import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from importlib.metadata import version
from typing import Any, ClassVar, Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from querymill.stages.errors import ConfigError
from querymill.stages.fetch.providers import wire
from querymill.stages.fetch.providers.failures import (
    ErrorRule,
    by_status,
    describe,
    error_body,
    shorten,
    words,
)
from querymill.stages.fetch.providers.fitting import Codes, Conflict, SiteLists
from querymill.stages.fetch.providers.wire import RawFeature as RawFeature
from querymill.stages.fetch.providers.wire import RawHit as RawHit
from querymill.stages.http.messages import Reply as Reply
from querymill.stages.http.messages import Request as Request
from querymill.stages.options import not_honoured
from querymill.stages.records import Failure, Options

_CODE_PATHS = ("tag", "code", "status", "error.code", "error.type", "message-type")
_SLOW_TYPE_FACTOR = 3  # on the timeout


class ProviderSettings(Struct, forbid_unknown_fields=True, kw_only=True):
    """One `[providers.NAME]` table. None means the provider's own default.

    Cache keys hold the settings that are set, in the order of their fields, so that order never changes.
    """

    kind: str = ""
    base_url: str | None = None
    api_key_env: str | list[str] | None = None
    shared_limit: bool | None = None
    rate: str | None = None
    token_rate: str | None = None  # a language model's limit on tokens, written like `rate`
    headroom: float = 0.9
    concurrency: int | None = None
    batch_size: int | None = None
    quota: str | None = None
    quota_reset_day: int = 1
    cost: float | None = None
    idempotency_header: str | None = None
    max_query_length: int | None = None  # characters
    params: dict[str, Any] = {}  # passed through to the provider's search call


class ContactSettings(ProviderSettings, kw_only=True):
    """For a free public service that gives a higher limit to clients that say how to reach them."""

    contact: str = ""  # an email address or URL

    def user_agent(self) -> str:
        if self.contact and not re.fullmatch(r"(?=.*(@|://))[ -'*-~]+", self.contact):
            raise ConfigError(f"contact is {self.contact!r}. Give an email address or a URL, in ASCII.")
        contact = self.contact or "no contact given"
        return f"querymill/{version('querymill')} ({contact}) httpx/{version('httpx')}"


class Profile(Struct, frozen=True, kw_only=True):
    """What is known of a service before its first request."""

    base_url: str | None  # None: self-hosted, so the user must give one
    key_envs: tuple[str, ...] = ()  # the first that is set is used
    needs_key: bool = True
    free: bool = False
    own_engine: bool = False  # it searches the user's own documents, so no query is known to have hits
    rate: str = "auto"  # as the `rate` setting
    lowest_rate: str | None = None  # the documented limit of its lowest plan, at which "auto" starts
    max_rate: str | None = None  # a free public service's published limit: never passed, whatever is set
    shared_limit: bool = False  # the keys of one customer share a limit
    concurrency: int = 64
    max_concurrency: int | None = None
    max_batch: int = 1  # searches that one request can hold
    batch_size: int = 1  # and how many it holds by default
    limit_counts: Literal["requests", "queries"] = "queries"
    verified: bool = False  # tested against the real server, not only against its documentation
    note: str = ""  # what the user should know before a run


class Search(Struct, frozen=True):
    """One page of one search. For a page reader, `text` is the URL and `ref` the provider's own hit id."""

    text: str
    options: Options
    page: int = 0
    ref: str | None = None
    timeout_s: float | None = None  # how long its reply will be waited for
    cursor: str | None = None  # `Found.cursor` of the page before


class Found(Struct):
    """One page of hits. A page reader gives a single hit, with `text`."""

    hits: list[RawHit]
    cost_usd: float | None = None  # where the reply gives it
    more: bool = False  # the provider has, or may have, a next page
    warnings: Sequence[str] = ()  # each a fixed phrase, by which it is counted, then details in brackets
    features: Sequence[RawFeature] = ()
    offered: bool = False  # the reply itself says that there is a next page
    cursor: str | None = None  # what the request for the next page needs from this reply
    tokens: int | None = None  # that a language model read and wrote
    echo: object = None  # the query that the reply says it answers


class Provider(ABC):
    """The base of every adapter."""

    kind: ClassVar[str]
    Settings: ClassVar[type[ProviderSettings]] = ProviderSettings
    reader: ClassVar["type[Provider] | None"] = None  # the adapter of the same service that reads pages
    searches: ClassVar[bool] = True  # false for a page reader
    purpose: ClassVar[Literal["page", "ask"]] = "page"  # of its requests, if it does not search
    profile: Profile
    key_header = ""  # by default the key is a bearer token

    # What it can be asked.
    honours: frozenset[str] = frozenset()  # the fields of `Options` that `request` translates, count apart
    max_results: int | None = None  # the most hits that one search can give, over all its pages
    page_size: int | None = None  # the most hits on one page, where there can be several
    max_query_length: int | None = None
    closed_lists: Sequence[tuple[str, Codes]] = ()  # by the name of the option
    conflicts: Sequence[Conflict] = ()
    site_lists = SiteLists()
    types: Sequence[str] = ()  # the values of the option `type`, where it takes no others
    type_param = ""  # its own name for that option, in `params`
    slow_types: Collection[str] = ()  # those whose replies are waited for longer

    # What it charges.
    list_price: float | None = None  # where it is the same for every page of every search
    billed_page: int | None = None  # the hits that one price buys, where it bills by the page
    dearer_query: re.Pattern[str] | None = None  # finds what makes `price` depend on a query's words
    charge_path = ""  # where a reply states its charge
    credit_usd: float | None = None  # the list price of a credit, if it states credits and not dollars

    # How its replies are read.
    error_rules: Sequence[ErrorRule] = ()  # the first that fits applies
    # The paths in a reply that hold something other than hits. Where these are given, an answer with no
    # hits is not believed if it has an error, or results at any other path.
    beside_hits: Collection[str] | None = None
    # The `params` that can ask for another kind of results, each with the values whose results are read.
    result_params: Sequence[tuple[str, Collection[object]]] = ()

    _last_fit: tuple[Options, Options, list[str]] | None = None  # most rows share their options

    def __init__(self, settings: ProviderSettings) -> None:
        self.settings = settings
        self.base_url = (settings.base_url or self.profile.base_url or "").rstrip("/")
        self.recent_queries: deque[int] = deque(maxlen=4096)  # as hashes, to know another's reply by its echo
        set_keys = (os.environ.get(name, "").strip() for name in self.profile.key_envs)
        self.keyless = not settings.api_key_env and not any(set_keys)

    def at(self, base_url: str) -> Self:
        """A copy of this provider that is served at another address."""
        moved = copy.copy(self)
        moved.base_url = base_url
        return moved

    def price(self, search: Search) -> float | None:
        """The list price of this page of this search, or None if unknown. The `cost` setting overrides it."""
        return 0.0 if self.profile.free else self.list_price

    def cost(self, search: Search) -> float | None:
        """The `cost` setting, or else the list price."""
        return self.price(search) if self.settings.cost is None else self.settings.cost

    def charge(self, search: Search, data: object) -> float | None:
        """What this JSON says that it cost. Credits are priced from the list, unless `cost` is set."""
        stated = wire.amount(wire.pick(data, self.charge_path)) if self.charge_path else None
        if not stated or self.credit_usd is None:
            return stated
        return stated * self.credit_usd if self.settings.cost is None else self.settings.cost

    def tokens(self, search: Search) -> int:
        """What a request to a language model may count against a limit on tokens."""
        return 0

    def timeout(self, search: Search, usual_s: float) -> float:
        """How long to wait for the reply, where an ordinary request gets `usual_s`."""
        slow = str(self.search_type(search.options)) in self.slow_types
        return usual_s * _SLOW_TYPE_FACTOR if slow else usual_s

    def pages(self, options: Options) -> int:
        """The most pages that a search with these options takes."""
        return max(-(-self.count(options) // self.page_size), 1) if self.page_size else 1

    def warnings(self, options: Options) -> list[str]:
        """Name each option that this provider cannot honour."""
        kind = self.settings.kind or self.kind  # the sandbox borrows an adapter
        found = list(self._fit(options)[1])
        if self.max_results and options.num_results > self.max_results:
            found.append(f"{kind} gives at most {self.max_results} results (not {options.num_results})")
        if self.types and options.type not in ("", "auto", *self.types):
            found.append(
                f'{kind} has no type "{options.type}"; it is ignored (it has {", ".join(self.types)})'
            )
        return found + [f"{kind} {loss}" for loss in not_honoured(options, self.honours)]

    def fitted(self, options: Options) -> Options:
        """The options as this provider takes them. `warnings` names what that loses."""
        return self._fit(options)[0]

    def _fit(self, asked: Options) -> tuple[Options, list[str]]:
        if self._last_fit and self._last_fit[0] == asked:
            return self._last_fit[1:]
        options, losses = self.site_lists.fit(asked), []
        for name in ("include_domains", "exclude_domains"):
            if name in self.honours and getattr(options, name) != getattr(asked, name):
                losses.append(f"cannot take all of {name}; its hits are filtered, so there may be fewer")
        for name, codes in self.closed_lists:
            if value := getattr(options, name):
                if not (code := codes.nearest(value)):
                    losses.append(f'has no {name} "{value}"; it is ignored')
                changes: dict[str, Any] = {name: code or codes.otherwise}
                options = replace(options, **changes)
        for conflict in self.conflicts:
            if conflict.when(options, self.settings.params):
                losses.append(conflict.warning)
                options = conflict.instead(options) if conflict.instead else options
        self._last_fit = asked, options, [f"{self.kind} {loss}" for loss in losses]
        return self._last_fit[1:]

    def search_type(self, options: Options) -> object:
        """The option `type` if the provider has it, or else what `params` gives."""
        return options.type if options.type in self.types else self.settings.params.get(self.type_param)

    def keeps_whole_page(self, options: Options) -> bool:
        """Whether the search is for one page and all that is on it, in place of a number of hits."""
        return options.whole_page and bool(self.billed_page)

    def count(self, options: Options) -> int:
        """How many hits to ask for in all. 0 leaves it to the provider."""
        wanted = self.billed_page if options.whole_page and self.billed_page else options.num_results
        return min(wanted, self.max_results or wanted)

    def per_page(self, options: Options) -> int:
        """How many hits to ask for on each page. It is the same for every page, so that offsets line up."""
        count = self.count(options)
        return min(count, self.page_size or count)

    def refuse(self, search: Search) -> str | None:
        """Say why the provider would reject this search (too long, say), so that it is not sent."""
        limit = self.settings.max_query_length or self.max_query_length
        if self.searches and limit and len(search.text) > limit:
            return f"the query has {len(search.text)} characters, and {self.kind} takes at most {limit}"
        return None

    def credentials(self, key: str | None) -> dict[str, str]:
        return {self.key_header: key} if key and self.key_header else wire.bearer(key)

    def get(self, path: str, key: str | None, params: Mapping[str, object]) -> Request:
        return wire.get(self.base_url + path, self.credentials(key), params)

    def post(self, path: str, key: str | None, body: object) -> Request:
        return wire.post(self.base_url + path, self.credentials(key), body)

    def limit_headers(self, headers: Mapping[str, str]) -> Mapping[str, str]:
        """Rename rate-limit headers that follow no known dialect."""
        return headers

    @abstractmethod
    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        """Build one request for at most `profile.max_batch` searches, whose options may differ."""

    @abstractmethod
    def decode(self, searches: Sequence[Search], reply: Reply) -> Sequence[Found | Failure] | Failure:
        """Read a 2xx reply: one item per search, in order, or one failure for the whole request.

        ValueError, TypeError, LookupError and AttributeError from here count as `bad_response`.
        """

    def declares_empty(self, reply: Reply) -> bool:
        """Whether a reply with some other status is the provider's way to say that it found nothing."""
        return False

    def classify(self, reply: Reply) -> Failure:
        """Say what any other status means."""
        if 300 <= reply.status < 400:
            target = shorten(reply.headers.get("location", "nowhere").partition("?")[0])
            return Failure("rejected", f"HTTP {reply.status}: a redirect to {target}. Check base_url")
        usual, error = by_status(reply.status, describe(reply.status, reply.body)), error_body(reply.body)
        failure = self.explained(usual, reply.status, error)
        return replace(failure, retry_after=wire.amount(wire.pick(error, "retryAfter")))

    def explained(self, failure: Failure, status: int = 200, error: object = None) -> Failure:
        """The failure as the first of `error_rules` that fits it reads it. `error` is its JSON."""
        codes = [code for path in _CODE_PATHS if (code := wire.pick(error, path))]
        for rule in self.error_rules:
            said = rule.says and rule.says in failure.message.lower()
            if said or status in rule.statuses or rule.code in codes:
                message = f"{failure.message.rstrip('.')}. {rule.advice}" if rule.advice else failure.message
                return Failure(rule.kind, message, specific=rule.specific)
        return failure

    def moves_from(self, request: Request) -> bool:
        """After a 404 for this request: whether the next goes to another address, and may work."""
        return False

    def unread_advice(self) -> str:
        """What to change, if it is the settings that ask for results that cannot be read; or else ""."""
        for name, readable in self.result_params:
            if name in self.settings.params and self.settings.params[name] not in readable:
                return f"Take out params.{name}, which asks for it."
        return ""

    def notices(self, notes: object) -> list[str]:
        """Warnings from the provider's remarks on a search."""
        said = map(words, notes[:10] if isinstance(notes, list) else [notes])
        return [f"{self.kind} sent a notice ({note})" for note in said if note]
