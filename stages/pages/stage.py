"""The pages stage: approval, one read of each URL, the cache, and the readers behind them."""

from dataclasses import dataclass, field
from typing import Protocol

import trio
from msgspec.structs import replace

from querymill.stages.approval import Action, Approve, refusal
from querymill.stages.cache.stage import Cache
from querymill.stages.fetch.fetcher import STOPPED, Fetcher
from querymill.stages.fetch.lane import Lane
from querymill.stages.fetch.sending import Context
from querymill.stages.pages.reader import PageReader
from querymill.stages.pages.settings import Prefer
from querymill.stages.records import (
    Answer,
    Deferral,
    Failure,
    Hit,
    Options,
    Outcome,
    Page,
    PageRequest,
    Query,
    ReaderTry,
)
from querymill.stages.urls import as_url, canonical

APPROVAL = "approval"  # stands in `Page.tried` for a refusal


class PageLog(Protocol):
    def rows(self, outcomes: list[Outcome]) -> None: ...
    def page(self, page: Page | Deferral) -> None: ...
    def known_page(self, canonical_url: str) -> Page | None: ...


class ServiceCalls:
    """Single attempts at a paid reader, through the same limiter and budget as searches."""

    def __init__(self, lane: Lane, context: Context) -> None:
        self.fetcher = Fetcher(
            [lane],
            context,
            self._finish,
            lambda query: None if query.abandoned else query.priority,
            single_try=True,
        )
        self._waiting: dict[int, trio.MemorySendChannel[Outcome]] = {}

    async def __call__(self, request: PageRequest) -> Outcome:
        query = Query(
            request.query_id or "", request.url, Options(), priority=request.priority, tenant=request.tenant
        )
        self._waiting[id(query)], reply = trio.open_memory_channel[Outcome](1)
        ref = (request.provider, request.provider_id) if request.provider and request.provider_id else None
        self.fetcher.submit([query], ref)
        try:
            return await reply.receive()
        finally:
            query.abandoned = True

    def _finish(self, outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            self._waiting.pop(id(outcome.query)).send_nowait(outcome)


@dataclass(slots=True)
class _Read:
    result: Page | Deferral = STOPPED
    waiters: int = 0
    done: trio.Event = field(default_factory=trio.Event)
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)


@dataclass(slots=True)
class Pages:
    reader: PageReader
    nursery: trio.Nursery
    log: PageLog
    cache: Cache | None
    cache_scope: str
    approve: Approve | None
    _reads: dict[str, _Read] = field(default_factory=dict)

    async def read(
        self, request: PageRequest, prefer: Prefer | None = None, correlation_id: str | None = None
    ) -> Page | Deferral:
        """Callers of one URL share one read, which ends early only when all of them have left."""
        url = request.canonical_url
        why = await refusal(self.approve, Action("fetch", request.url, request.tenant, correlation_id))
        if why:
            refused = Page(request.url, url, "failed", error=why, tried=[ReaderTry(APPROVAL, why)])
            if url not in self._reads and not self.log.known_page(url):
                self.log.page(refused)
            return refused
        if known := self.log.known_page(url):
            return known
        first = url not in self._reads
        if first:
            self._reads[url] = _Read()
            self.nursery.start_soon(self._read, self._reads[url], request, prefer)
        read = self._reads[url]
        read.waiters += 1
        try:
            await read.done.wait()
        finally:
            read.waiters -= 1
            if not read.waiters and self._reads.get(url) is read:
                del self._reads[url]
                read.scope.cancel()
        return (
            replace(read.result, cost_usd=0.0) if not first and isinstance(read.result, Page) else read.result
        )

    def cancel_all(self) -> None:
        for read in self._reads.values():
            read.scope.cancel()

    async def _read(self, read: _Read, request: PageRequest, prefer: Prefer | None) -> None:
        name = f"{self.cache_scope} {request.canonical_url}"
        with read.scope:
            if self.cache and (cached := await self.cache.page(name)):
                read.result = replace(cached, url=request.url, source="cache", cost_usd=0.0, tried=[])
            else:
                read.result = await self.reader.read(request, prefer=prefer)
                if self.cache and isinstance(read.result, Page):
                    self.cache.put_page(name, read.result)
            self.log.page(read.result)
        read.done.set()


def is_refused(page: Page) -> bool:
    return any(tried.service == APPROVAL for tried in page.tried)


def request_for(query: Query) -> PageRequest:
    """The page that a row names instead of a search."""
    return PageRequest(
        query.text, as_url(query.text) or "", None, None, query.priority, query.tenant, query.query_id
    )


def row_outcome(query: Query, page: Page | Deferral, *, with_text: bool) -> Outcome:
    """Such a row has one hit, the page itself."""
    if isinstance(page, Deferral):
        return Outcome(query, page)
    result: Answer | Failure
    if page.status == "ok" and (found := canonical(query.text)):
        hit = Hit(
            1, query.text, *found, page.title, None, page.text if with_text else None, page.published_at
        )
        result = Answer(page.service or "", query.text, [hit])
    else:
        result = Failure("refused" if is_refused(page) else "unreadable", page.error or "")
    if page.source == "cache":
        return Outcome(query, result, "cache", page.service)
    return Outcome(
        query, result, "provider", page.service, len(page.tried) + (page.status == "ok"), page.cost_usd
    )
