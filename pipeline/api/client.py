"""`querymill.Client`."""

import math
import time
import uuid
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime
from functools import partial, wraps
from types import TracebackType
from typing import Any, Self, TypeVar, cast

import httpx
import trio

from querymill.api.bridge import Bridge, approve_on, transport_on
from querymill.api.loops import Loop
from querymill.api.results import Handover, Result, result_of
from querymill.config.file import ConfigSource
from querymill.config.settings import Age, Dollars, check_keywords, make_settings
from querymill.config.state import open_cache
from querymill.mill import Mill, open_mill, serve
from querymill.runs.feed import approved
from querymill.sources.reading import MAX_QUERY
from querymill.stages import errors
from querymill.stages.approval import Approve
from querymill.stages.fetch.fetcher import NO_PROVIDER
from querymill.stages.identity import identified
from querymill.stages.limit.budget import Budget
from querymill.stages.options import OPTIONS, checked_options
from querymill.stages.pages.settings import Prefer
from querymill.stages.pages.stage import is_refused
from querymill.stages.records import (
    Answer,
    Deferral,
    Failure,
    Hit,
    Options,
    Outcome,
    Page,
    PageRequest,
    Priority,
    Query,
    UrlQuery,
    check_priority,
)
from querymill.stages.research import Research, research
from querymill.stages.text import storable
from querymill.stages.urls import canonical

REVIVE_EVERY_S = 60  # a key that was refused, or a provider that was down, is tried again so often
_REMEMBERED_HITS = 10_000

Method = TypeVar("Method", bound=Callable[..., Coroutine[Any, Any, Any]])


def _on_the_pipeline(method: Method) -> Method:
    """The method's body runs on the pipeline's trio loop, whichever loop awaits it."""

    @wraps(method)
    async def call(self: "Client", *args: Any, **kwargs: Any) -> Any:
        if not self._bridge:
            raise errors.UsageError(
                "The client is not open. Use it inside `async with Client(...) as client`."
            )
        try:
            return await self._bridge.call(partial(method, self, *args, **kwargs))
        except errors.SearchError as error:
            error.correlation_id = kwargs.get("correlation_id")
            raise

    return cast(Method, call)


class Client:
    """A long-lived pipeline, under asyncio or trio: `async with Client(providers="exa") as client`.

    Concurrent callers share its limiter, cache and budget, and identical searches share one request.
    Every method takes a `priority`, a `tenant`, a `deadline` in seconds from the call, and a
    `correlation_id`, which comes back on the result, the error and the approval request.
    """

    def __init__(
        self,
        providers: str | Sequence[str] | None = None,
        *,
        config: ConfigSource = None,
        budget: Dollars | None = None,
        cache: bool = True,
        max_age: Age | None = None,
        retry_empty: bool = False,
        approve: Approve | None = None,
        transport: httpx.AsyncBaseTransport | None = None,
        **options: Any,
    ) -> None:
        """`options` are search options, such as `num_results`, for searches that give none of their own."""
        check_keywords("Client", options, OPTIONS)
        options |= {"budget": budget, "cache": cache, "max_age": max_age, "retry_empty": retry_empty}
        self._settings = make_settings(config, providers=providers, **options)
        self._settings.require_keys()
        self._budget = Budget(self._settings.config.budget)
        self._approve = approve
        self._transport = transport
        self._bridge: Bridge | None = None
        self._waiting: dict[str, trio.MemorySendChannel[Outcome]] = {}
        self._found_by: OrderedDict[str, tuple[str, str | None]] = OrderedDict()

    @property
    def spent_usd(self) -> float:
        """What this client has spent, reservations for requests in flight included."""
        return round(self._budget.spent_usd, 9)

    async def __aenter__(self) -> Self:
        if self._bridge:
            raise errors.UsageError("The client is open already. Its tasks can share one `async with`.")
        bridge = Bridge()
        self._serving = bridge.open(self._serve(bridge.caller))
        await self._serving.__aenter__()
        self._bridge = bridge
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool | None:
        self._bridge = None
        return await self._serving.__aexit__(kind, error, traceback)

    @_on_the_pipeline
    async def search(
        self,
        query: str,
        *,
        priority: str = "interactive",
        tenant: str | None = None,
        deadline: float | None = None,
        correlation_id: str | None = None,
        **options: Any,
    ) -> Result:
        """Return the hits for one query, which may be none, or raise a `SearchError`."""
        with _within(deadline):
            outcome = await self._search(query, _tier(priority), tenant, correlation_id, options)
            if isinstance(why := outcome.result, Deferral):
                raise errors.SearchDeferred(why.kind, why.message)
            if isinstance(why, Failure):
                raise (errors.Refused if why.kind == "refused" else errors.SearchFailed)(
                    why.kind, why.message
                )
            return result_of(outcome)

    @_on_the_pipeline
    async def extract(
        self,
        page: str | Hit,
        *,
        prefer: Prefer | None = None,
        priority: str = "interactive",
        tenant: str | None = None,
        deadline: float | None = None,
        correlation_id: str | None = None,
    ) -> Page:
        """Return the text of a URL or a hit, or raise a `SearchError`."""
        url = page.url if isinstance(page, Hit) else page.strip()
        if not (found := canonical(url)):
            raise errors.UsageError(f"{url[:200]!r} is not an http(s) URL.")
        with _within(deadline):
            read = await self._read(url, found[0], prefer, _tier(priority), tenant, correlation_id)
            if isinstance(read, Deferral):
                raise errors.SearchDeferred(read.kind, read.message)
            if is_refused(read):
                raise errors.Refused("refused", read.error or "")
            if read.status == "failed":
                raise errors.SearchFailed("unreadable", f"{url}: {read.error}")
            return read

    @_on_the_pipeline
    async def research(
        self,
        question: str,
        *,
        max_tokens: int = 2000,
        max_sources: int = 4,
        prefer: Prefer | None = None,
        priority: str = "interactive",
        tenant: str | None = None,
        deadline: float | None = None,
        correlation_id: str | None = None,
        **options: Any,
    ) -> Research:
        """Read the URLs in the question, or else its best hits, and quote what they say, with citations.

        Failed sources and a passed deadline raise nothing: they give partial findings and a next step.
        """
        tier = _tier(priority)
        self._options(options)  # a bad one is refused even if nothing is searched
        return await research(
            storable(question),
            search=lambda text: self._search(text, tier, tenant, correlation_id, options),
            read=lambda page: self._read(page.url, page.canonical_url, prefer, tier, tenant, correlation_id),
            max_tokens=max_tokens,
            max_sources=max_sources,
            deadline=None if deadline is None else trio.current_time() + deadline,
            now=time.time(),
        )

    @asynccontextmanager
    async def _serve(self, caller: Loop) -> AsyncIterator[None]:
        sink = Handover(self._hand_over, self._budget)
        approve, transport = approve_on(caller, self._approve), transport_on(caller, self._transport)
        self._revive_at = -math.inf
        with open_cache(self._settings, sink.notify, skip_empty=self._settings.retry_empty) as cache:
            async with (
                open_mill(
                    self._settings, sink, cache=cache, approve=approve, transport=transport, bounded=False
                ) as mill,
                serve(mill) as to_mill,
            ):
                self._open, self._approve_here = (mill, to_mill), approve
                yield

    def _mill(self) -> tuple[Mill, trio.MemorySendChannel[list[Query]]]:
        if trio.current_time() >= self._revive_at:
            self._revive_at = trio.current_time() + REVIVE_EVERY_S
            for fetcher in self._open[0].fetchers:
                fetcher.revive()
        return self._open

    def _options(self, changes: Mapping[str, Any]) -> Options:
        """Ages count back from the day of the call, since a client may live for months."""
        check_keywords("A search", changes, OPTIONS)
        try:
            given = {name: value for name, value in changes.items() if value is not None}
            today, whole_page = datetime.now(UTC).date(), self._settings.options.whole_page
            options = checked_options(self._settings.config.search | given, today, billed_by_page=whole_page)
        except ValueError as error:
            raise errors.UsageError(f"{error}.") from None
        self._settings.require_prices(options)
        return options

    async def _search(
        self,
        text: str,
        priority: Priority,
        tenant: str | None,
        correlation_id: str | None,
        changes: Mapping[str, Any],
    ) -> Outcome:
        text, options = storable(text.strip()), self._options(changes)
        if not 0 < len(text) <= MAX_QUERY:
            raise errors.UsageError(
                f"A query must have from 1 to {MAX_QUERY:,} characters, not {len(text):,}."
            )
        query = identified(
            Query(
                uuid.uuid4().hex[:16],
                text,
                options,
                priority=priority,
                tenant=tenant,
                correlation_id=correlation_id,
            )
        )
        if not self._settings.chain and not isinstance(query, UrlQuery):
            raise errors.ConfigError(NO_PROVIDER.message)
        await approved([query], self._approve_here)
        self._waiting[query.query_id], reply = trio.open_memory_channel[Outcome](1)
        try:
            self._mill()[1].send_nowait([query])
            outcome = await reply.receive()
        except trio.ClosedResourceError:
            return Outcome(query, Deferral("stopped", "The client was closed."))
        finally:
            query.abandoned = True
            del self._waiting[query.query_id]
        if isinstance(outcome.result, Answer):
            for hit in outcome.result.hits:
                self._found_by[hit.canonical_url] = (outcome.result.provider, hit.provider_id)
            while len(self._found_by) > _REMEMBERED_HITS:
                self._found_by.popitem(last=False)
        return outcome

    async def _read(
        self,
        url: str,
        canonical_url: str,
        prefer: Prefer | None,
        priority: Priority,
        tenant: str | None,
        correlation_id: str | None,
    ) -> Page | Deferral:
        provider, provider_id = self._found_by.get(canonical_url, (None, None))
        request = PageRequest(url, canonical_url, provider, provider_id, priority, tenant)
        return await self._mill()[0].pages.read(request, prefer, correlation_id)

    def _hand_over(self, outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            if waiter := self._waiting.get(outcome.query.query_id):
                waiter.send_nowait(outcome)


def _tier(priority: str) -> Priority:
    try:
        return check_priority(priority)
    except ValueError as error:
        raise errors.UsageError(f"{error}.") from None


@contextmanager
def _within(deadline: float | None) -> Iterator[None]:
    with trio.move_on_after(math.inf if deadline is None else max(0, deadline)):
        yield
        return
    raise errors.DeadlineExceeded("deadline", f"There was no answer within the deadline of {deadline:g} s.")
