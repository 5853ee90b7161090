"""`querymill.Client`."""

import math
import time
import uuid
from collections import OrderedDict
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from types import TracebackType
from typing import Any, Self, Unpack

import httpx
import trio

from querymill.api.arguments import SearchOptions, setup_for
from querymill.api.results import Handover, Result, result_of
from querymill.config.file import ConfigSource
from querymill.config.options import check_priority
from querymill.config.setup import checked_options
from querymill.config.state import open_cache
from querymill.mill import Mill, Wiring, serve
from querymill.runs.feed import approved
from querymill.sources.reading import MAX_QUERY
from querymill.stages import errors
from querymill.stages.approval import Approve
from querymill.stages.fetch.fetcher import NO_PROVIDER
from querymill.stages.identity import search_key
from querymill.stages.limit.budget import Budget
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
)
from querymill.stages.research import Research, research
from querymill.stages.text import storable
from querymill.stages.urls import as_url, canonical

REVIVE_EVERY_S = 60  # a key that was refused, or a provider that was down, is tried again so often
_REMEMBERED_HITS = 10_000


class Client:
    """A long-lived pipeline under trio: `async with Client(providers="exa") as client`.

    Concurrent callers share its limiter, cache and budget, and identical searches share one request.
    Every method takes a `priority`, a `tenant`, a `deadline` in seconds from the call, and a
    `correlation_id`, which comes back on the result, the error and the approval request.
    """

    def __init__(
        self,
        providers: str | Sequence[str] | None = None,
        *,
        config: ConfigSource = None,
        budget: float | None = None,
        cache: bool = True,
        approve: Approve | None = None,
        transport: httpx.AsyncBaseTransport | None = None,
        **options: Unpack[SearchOptions],
    ) -> None:
        self._setup = setup_for(providers, config, budget, cache, options)
        self._setup.require_keys()
        self._budget = Budget(self._setup.config.budget)
        self._approve = approve
        self._transport = transport
        self._open: tuple[Mill, trio.MemorySendChannel[list[Query]]] | None = None
        self._waiting: dict[str, trio.MemorySendChannel[Outcome]] = {}
        self._found_by: OrderedDict[str, tuple[str, str | None]] = OrderedDict()
        self._revive_at = -math.inf

    @property
    def spent_usd(self) -> float:
        """What this client has spent, reservations for requests in flight included."""
        return round(self._budget.spent_usd, 9)

    async def __aenter__(self) -> Self:
        self._serving = self._serve()
        await self._serving.__aenter__()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool | None:
        return await self._serving.__aexit__(kind, error, traceback)

    async def search(
        self,
        query: str,
        *,
        priority: str = "interactive",
        tenant: str | None = None,
        deadline: float | None = None,
        correlation_id: str | None = None,
        **options: Unpack[SearchOptions],
    ) -> Result:
        """Return the hits for one query, which may be none, or raise a `SearchError`."""
        with _call(deadline, correlation_id):
            outcome = await self._search(query, _tier(priority), tenant, correlation_id, options)
            if isinstance(why := outcome.result, Deferral):
                raise errors.SearchDeferred(why.kind, why.message)
            if isinstance(why, Failure):
                raise (errors.Refused if why.kind == "refused" else errors.SearchFailed)(
                    why.kind, why.message
                )
            return result_of(outcome)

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
        with _call(deadline, correlation_id):
            read = await self._read(url, found[0], prefer, _tier(priority), tenant, correlation_id)
            if isinstance(read, Deferral):
                raise errors.SearchDeferred(read.kind, read.message)
            if is_refused(read):
                raise errors.Refused("refused", read.error or "")
            if read.status == "failed":
                raise errors.SearchFailed("unreadable", f"{url}: {read.error}")
            return read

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
        **options: Unpack[SearchOptions],
    ) -> Research:
        """Read the URLs in the question, or else its best hits, and quote what they say, with citations.

        Failed sources and a passed deadline raise nothing: they give partial findings and a next step.
        """
        tier = _tier(priority)
        avoid = self._options(options).exclude_domains
        return await research(
            storable(question),
            search=lambda text: self._search(text, tier, tenant, correlation_id, options),
            read=lambda page: self._read(page.url, page.canonical_url, prefer, tier, tenant, correlation_id),
            max_tokens=max_tokens,
            max_sources=max_sources,
            avoid=avoid,
            deadline=None if deadline is None else trio.current_time() + deadline,
            now=time.time(),
        )

    @asynccontextmanager
    async def _serve(self) -> AsyncIterator[None]:
        sink = Handover(self._hand_over)
        with open_cache(self._setup, sink.notify) as cache:
            parts = Wiring(
                sink, self._budget, cache, approve=self._approve, transport=self._transport, bounded=False
            )
            try:
                async with serve(self._setup, parts) as self._open:
                    yield
            finally:
                self._open = None
                for waiter in self._waiting.values():
                    waiter.close()

    def _mill(self) -> tuple[Mill, trio.MemorySendChannel[list[Query]]]:
        if not self._open:
            raise errors.UsageError(
                "The client is not open. Use it inside `async with Client(...) as client`."
            )
        if trio.current_time() >= self._revive_at:
            self._revive_at = trio.current_time() + REVIVE_EVERY_S
            for fetcher in self._open[0].fetchers:
                fetcher.revive()
        return self._open

    def _options(self, changes: Mapping[str, Any]) -> Options:
        try:
            options = checked_options(self._setup.options, changes)
        except ValueError as error:
            raise errors.UsageError(f"{error}.") from None
        self._setup.require_prices(options)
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
        if not self._setup.chain and not as_url(text):
            raise errors.ConfigError(NO_PROVIDER.message)
        query = Query(
            uuid.uuid4().hex[:16],
            text,
            options,
            search_key(text, options),
            priority=priority,
            tenant=tenant,
            correlation_id=correlation_id,
        )
        await approved([query], self._approve)
        self._waiting[query.query_id], reply = trio.open_memory_channel[Outcome](1)
        try:
            self._mill()[1].send_nowait([query])
            outcome = await reply.receive()
        except (trio.EndOfChannel, trio.ClosedResourceError):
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
def _call(deadline: float | None, correlation_id: str | None) -> Iterator[None]:
    try:
        with trio.move_on_after(math.inf if deadline is None else max(0, deadline)):
            yield
            return
        raise errors.DeadlineExceeded(
            "deadline", f"There was no answer within the deadline of {deadline:g} s."
        )
    except errors.SearchError as error:
        error.correlation_id = correlation_id
        raise
