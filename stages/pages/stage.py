"""The pages stage. It reads the top hits of outcomes, the rows that are URLs, and what callers ask for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import trio
from msgspec.structs import replace

from querymill.stages.approval import Action, Approve, refusal
from querymill.stages.cache.stage import Cache
from querymill.stages.dedup import Caller, SingleFlight
from querymill.stages.fetch.fetcher import Fetcher
from querymill.stages.pages.backlog import Backlog, Schedule, Turn
from querymill.stages.pages.reader import PageReader
from querymill.stages.pages.settings import Prefer
from querymill.stages.records import (
    Answer,
    Deferral,
    Failure,
    Hit,
    Outcome,
    Page,
    PageRequest,
    Progress,
    Query,
    ReaderTry,
    UrlQuery,
)
from querymill.stages.stage import Sink
from querymill.stages.urls import canonical

APPROVAL = "approval"  # stands in `Page.tried` for a refusal
GRACE_S = 3  # after a stop, for pages that are already being fetched
_CUT_SHORT = Deferral("stopped", "Stopped before it was read.")


@dataclass
class Pages:
    """A run has a `backlog`, where its pages wait their turn. Without one, a page is read when asked for."""

    reader: PageReader
    nursery: trio.Nursery
    sink: Sink
    backlog: Backlog | None
    cache: Cache | None
    approve: Approve | None

    def __post_init__(self) -> None:
        self.schedule = Schedule(self.reader.settings)
        self.progress = Progress("pages", to_do=self.backlog.added if self.backlog else 0)
        self._flights = SingleFlight[Caller[Page | Deferral]]()
        self._scopes: dict[str, trio.CancelScope] = {}
        self._stopped = trio.Event()
        self.nursery.start_soon(self._cut_short)

    @property
    def fetchers(self) -> list[Fetcher]:
        return [service.fetcher for service in self.reader.services.values()]

    async def run(self) -> None:
        """Read the backlog, until `close` has been called and all is done, or until `stop`."""
        if self.backlog:
            await self.schedule.drain(self.backlog, self._read_in_turn)

    def close(self) -> None:
        self.schedule.close()

    def stop(self) -> None:
        self.schedule.stop()
        self._stopped.set()

    def follow(self, outcomes: Sequence[Outcome]) -> None:
        """Queue the top hits of these searches."""
        if self.backlog and (top := self.reader.settings.top) and not self._stopped.is_set():
            self._queue(
                self.backlog,
                (
                    _request(
                        outcome.query, hit.url, hit.canonical_url, outcome.result.provider, hit.provider_id
                    )
                    for outcome in outcomes
                    if isinstance(outcome.result, Answer)
                    for hit in outcome.result.hits[:top]
                    if not self._known(hit.canonical_url)
                ),
            )

    def set_aside(self, query: Query) -> bool:
        """Queue this row if it is a URL and there is a backlog. Its outcome goes straight to the sink."""
        if not (self.backlog and isinstance(query, UrlQuery)):
            return False
        if page := self._known(query.url):
            self.sink.rows([_duplicate(query, page, None)])
        else:
            self.backlog.park(query)
            self._queue(self.backlog, [_request(query, query.text, query.url)])
        return True

    async def read_row(self, row: UrlQuery) -> Outcome:
        page = await self.read(_request(row, row.text, row.url), correlation_id=row.correlation_id)
        return _outcome(row, page, with_text=True)

    async def read(
        self,
        request: PageRequest,
        prefer: Prefer | None = None,
        correlation_id: str | None = None,
        turn: Turn | None = None,
    ) -> Page | Deferral:
        """Callers of one URL share one read, which ends early only when all of them have left."""
        url = request.canonical_url
        why = await refusal(self.approve, Action("fetch", request.url, request.tenant, correlation_id))
        known = self._known(url)
        if why:
            refused = Page(request.url, url, "failed", error=why, tried=[ReaderTry(APPROVAL, why)])
            if not known and url not in self._flights:
                self._record(refused)
            return refused
        if known:
            return known
        caller = Caller[Page | Deferral](request.priority)
        if leads := self._flights.join(url, caller):
            self._scopes[url] = trio.CancelScope()
            self.nursery.start_soon(self._fly, self._scopes[url], request, prefer, turn)
        try:
            page = await caller.result()
        finally:
            if not self._flights.demand(url):
                self._land(url, _CUT_SHORT)
        return page if leads or isinstance(page, Deferral) else replace(page, cost_usd=0.0)

    def _queue(self, backlog: Backlog, requests: Iterable[PageRequest]) -> None:
        backlog.add(requests)
        self.progress.to_do = backlog.added
        self.schedule.wake()

    def _known(self, canonical_url: str) -> Page | None:
        return self.backlog.known(canonical_url) if self.backlog else None

    def _record(self, page: Page | Deferral) -> None:
        if isinstance(page, Deferral):
            self.progress.deferrals.add(page)
            return
        self.sink.write("pages", [page])
        self.progress.done += 1
        if self.backlog:
            self.backlog.remember(page)

    async def _fly(
        self, scope: trio.CancelScope, request: PageRequest, prefer: Prefer | None, turn: Turn | None
    ) -> None:
        name = f"{self.reader.cache_scope} {request.canonical_url}"
        page: Page | Deferral
        with scope:
            if self.cache and (cached := await self.cache.page(name)):
                page = replace(cached, url=request.url, source="cache", cost_usd=0.0, tried=[])
            else:
                page = await self.reader.read(request, prefer=prefer, turn=turn)
                if self.cache and isinstance(page, Page):
                    self.cache.put_page(name, page)
            self._record(page)
            self._land(request.canonical_url, page)

    def _land(self, url: str, page: Page | Deferral) -> None:
        if url in self._flights:
            self._scopes.pop(url).cancel()
            for caller in self._flights.pop(url):
                caller.give(page)

    async def _read_in_turn(self, request: PageRequest, turn: Turn) -> None:
        page = await self.read(request, turn=turn)
        if self.backlog and (rows := self.backlog.parked(request.canonical_url)):
            first, *others = rows
            self.sink.rows(
                [_outcome(first, page), *(_duplicate(row, page, first.query_id) for row in others)]
            )

    async def _cut_short(self) -> None:
        await self._stopped.wait()
        for fetcher in self.fetchers:
            await fetcher.drained()
        await trio.sleep(GRACE_S)
        for url in list(self._flights):
            self._land(url, _CUT_SHORT)


def is_refused(page: Page) -> bool:
    return any(tried.service == APPROVAL for tried in page.tried)


def _request(
    query: Query, url: str, canonical_url: str, provider: str | None = None, hit_id: str | None = None
) -> PageRequest:
    return PageRequest(url, canonical_url, provider, hit_id, query.priority, query.tenant, query.query_id)


def _outcome(row: UrlQuery, page: Page | Deferral, *, with_text: bool = False) -> Outcome:
    """A row that is a URL has one hit, the page itself."""
    if isinstance(page, Deferral):
        return Outcome(row, page)
    result: Answer | Failure
    if page.status == "ok" and (found := canonical(row.text)):
        hit = Hit(1, row.text, *found, page.title, None, page.text if with_text else None, page.published_at)
        result = Answer(page.service or "", row.text, [hit])
    else:
        result = Failure("refused" if is_refused(page) else "unreadable", page.error or "")
    if page.source == "cache":
        return Outcome(row, result, "cache", page.service)
    attempts = len(page.tried) + (page.status == "ok")
    return Outcome(row, result, "provider", page.service, attempts, page.cost_usd)


def _duplicate(row: UrlQuery, page: Page | Deferral, of: str | None) -> Outcome:
    return replace(_outcome(row, page), source="duplicate", attempts=0, cost_usd=0.0, duplicate_of=of)
