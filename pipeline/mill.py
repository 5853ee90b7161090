"""The pipeline. The command, the Python API and the MCP server all run `Mill.flow`.

They differ in the sink that they hand to `open_mill`, and in which of its optional parts they ask for.
"""

import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import httpx
import trio

from querymill.config.endpoints import Endpoint
from querymill.config.settings import Settings
from querymill.config.state import open_store
from querymill.sandbox.process import embedded
from querymill.sandbox.settings import ORIGIN
from querymill.stages.approval import Approve
from querymill.stages.batch import collect
from querymill.stages.cache.stage import Cache
from querymill.stages.dedup import Dedup, FindSimilar, Memory
from querymill.stages.errors import plain_errors
from querymill.stages.fetch.bottleneck import Bottleneck
from querymill.stages.fetch.fetcher import Fetcher
from querymill.stages.fetch.lane import Lane
from querymill.stages.fetch.paging import EarlierPages
from querymill.stages.fetch.providers.queues import queue_of
from querymill.stages.fetch.sending import Context, Sender
from querymill.stages.http.connections import Connections
from querymill.stages.limit.account import Account, Batching
from querymill.stages.pages.backlog import Backlog
from querymill.stages.pages.reader import PageReader, Service, open_reader
from querymill.stages.pages.stage import Pages
from querymill.stages.records import Answer, Outcome, Query, Ticket, UrlQuery
from querymill.stages.stage import Sink, Stage

CLOSING_GRACE_S = 2  # for answers that nobody waits for any more to reach the cache
QUEUED_WINDOW = 30_000  # rows under way where they wait in a provider's queue: 30 a second for 1,000 s

_channel = partial(trio.open_memory_channel[list[Query]], 4)


MakeLane: TypeAlias = Callable[[Endpoint], Lane]
OpenStage: TypeAlias = Callable[[Settings, Context, MakeLane], AbstractAsyncContextManager[Stage]]


class Mill:
    """The stages, joined. Made by `open_mill`."""

    def __init__(
        self,
        settings: Settings,
        sink: Sink,
        nursery: trio.Nursery,
        *,
        cache: Cache | None,
        has_folder: bool,
        make_dedup: Callable[[Callable[[list[Outcome]], None]], Dedup],
        make_fetcher: Callable[..., Fetcher],
        pages: Pages,
        stages: Sequence[Stage],
    ) -> None:
        self._config = settings.config
        self._sink, self._cache, self._nursery = sink, cache, nursery
        self._has_folder = has_folder  # or else the cache keeps what is paid for and unfinished
        self._all_fed = self._all_searched = False
        self.dedup = make_dedup(self._deliver)
        self.fetcher = make_fetcher(self._bought, self.dedup.demand)
        self.pages = pages  # it also reads the rows that are URLs
        self.stages = [pages, *stages]  # what follows an outcome
        self.fetchers = [self.fetcher, *(fetcher for stage in self.stages for fetcher in stage.fetchers)]

    async def flow(self, source: trio.MemoryReceiveChannel[list[Query]]) -> None:
        """source → batch → dedup → cache → limit, fetch, validate → stages, until the source is closed.

        Outcomes do not travel by channel. They reach the sink at once, through `dedup.land`, so that
        nothing that is paid for ever waits in memory.
        """
        config, cache, pages = self._config, self._cache, self.pages
        to_dedup, windows = _channel()
        to_cache, distinct = _channel()
        to_fetch, misses = _channel() if cache else (to_cache, distinct)
        async with trio.open_nursery() as services:
            for fetcher in self.fetchers:
                await services.start(fetcher.run)
            async with trio.open_nursery() as tasks:
                tasks.start_soon(
                    collect, source, to_dedup, config.window_size, config.window, pages.set_aside
                )
                tasks.start_soon(self.dedup.run, windows, to_cache, self.fetcher.promote)
                if cache:
                    tasks.start_soon(cache.run, distinct, to_fetch, self._recalled)
                    services.start_soon(cache.write_behind)
                for stage in self.stages:
                    tasks.start_soon(stage.run)
                with misses:
                    async for window in misses:
                        await self._fetch(window)
                self._all_fed = True
                await self.dedup.all_landed()
                self._all_searched = True
                for stage in self.stages:
                    stage.close()
            for fetcher in self.fetchers:
                await fetcher.drained()
            services.cancel_scope.cancel()

    def bottleneck(self) -> Bottleneck | None:
        """What holds the searches back, or else the model. Nothing does once the last are in flight."""
        if not self.fetcher.lanes:
            return next(filter(None, (fetcher.bottleneck() for fetcher in self.fetchers)), None)
        found = None if self._all_searched else self.fetcher.bottleneck()
        return None if found and found.cause == "this machine" and self._all_fed else found

    def stop(self) -> None:
        """Let requests in flight land, and leave everything else pending."""
        for stage in self.stages:
            stage.stop()
        for fetcher in self.fetchers:
            fetcher.halt()
        if self._cache and not self._has_folder:  # the pipeline may be cancelled before its next write
            self._cache.flush()

    async def _fetch(self, queries: Sequence[Query]) -> None:
        searches = [query for query in queries if not isinstance(query, UrlQuery)]
        if self._cache and not self._has_folder and any(map(self.fetcher.buys_in_parts, searches)):
            for query, paid in await self._cache.unfinished(searches):
                self.fetcher.restore(query, paid)
        self.fetcher.submit(searches)
        for query in queries:
            if isinstance(query, UrlQuery):
                self._nursery.start_soon(self._read, query)

    async def _read(self, row: UrlQuery) -> None:
        self._land([await self.pages.read_row(row)])

    def _recalled(self, outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            if isinstance(answer := outcome.result, Answer) and answer.hits:
                self.fetcher.add_canary(answer.provider, outcome.query)
        self._land(outcomes)

    def _bought(self, outcomes: list[Outcome]) -> None:
        self._land(outcomes)
        if self._cache:
            self._cache.put(outcomes)
        if self._cache and not self._has_folder:
            for query in (each.query for each in outcomes if not isinstance(each.result, Answer)):
                if paid := self.fetcher.unfinished(query):
                    self._cache.put_unfinished(query, paid)

    def _land(self, outcomes: list[Outcome]) -> None:
        if again := self.dedup.land(outcomes):
            self._nursery.start_soon(self._fetch, again)

    def _deliver(self, outcomes: list[Outcome]) -> None:
        self._sink.rows(outcomes)
        for stage in self.stages:
            stage.follow(outcomes)


def _lane(endpoint: Endpoint, context: Context, transport: httpx.AsyncBaseTransport | None) -> Lane:
    provider, groups = endpoint.provider, endpoint.groups
    name = endpoint.name if provider.searches or provider.purpose == "ask" else f"{endpoint.name} pages"
    accounts = [
        Account(
            f"{name} ({keys[0].label})" if len(groups) > 1 else name,
            keys,
            policy=endpoint.policy,
            quota=endpoint.quota,
            batching=Batching(
                endpoint.batch_size,
                provider.settings.batch_size is not None,
                provider.profile.limit_counts == "queries",
            ),
            rules=context.rules,
            store=context.store,
            notify=context.notify,
        )
        for keys in groups
    ]
    connections = Connections(provider.base_url, transport)
    return Lane(Sender(endpoint.name, provider, connections, context), accounts, context)


def _served_at(settings: Settings, origin: str) -> Settings:
    """The settings, with its embedded sandbox at the address that it has been given."""

    def moved(endpoints: Sequence[Endpoint]) -> list[Endpoint]:
        return [replace(e, provider=e.provider.at(origin)) if e.embedded else e for e in endpoints]

    model = settings.model and moved([settings.model])[0]
    return replace(settings, chain=moved(settings.chain), readers=moved(settings.readers), model=model)


def _capacity(settings: Settings) -> int:
    """How many unfinished rows the pipeline takes in: enough to keep every connection busy."""
    if any(queue_of(each.provider) for each in settings.chain):
        return QUEUED_WINDOW
    in_flight = sum(each.policy.concurrency * each.batch_size * len(each.groups) for each in settings.chain)
    return min(max(2 * in_flight, 2000), 20_000)


def _open_reader(
    settings: Settings, context: Context, make_lane: MakeLane, aliases: dict[str, str]
) -> AbstractAsyncContextManager[PageReader]:
    services = {
        each.name: Service(make_lane(each), context, each.price("", settings.options) or 0)
        for each in settings.readers
    }
    trusted = [each.provider.base_url for each in settings.endpoints if each.simulated]
    pages = settings.config.pages
    return open_reader(pages, services, direct=settings.direct, aliases=aliases, trusted=trusted)


@asynccontextmanager
async def open_mill(
    settings: Settings,
    sink: Sink,
    *,
    stages: Sequence[OpenStage] = (),
    cache: Cache | None = None,
    memory: Memory | None = None,
    find_similar: FindSimilar | None = None,
    backlog: Backlog | None = None,
    approve: Approve | None = None,
    transport: httpx.AsyncBaseTransport | None = None,
    tickets: dict[str, list[Ticket]] | None = None,
    earlier_pages: EarlierPages | None = None,
    bounded: bool = True,
) -> AsyncIterator[Mill]:
    """`stages` follow the pages. `tickets` and `earlier_pages` are what earlier runs paid for.

    Unless `bounded`, the source is never held back, as suits callers who each wait for their own answer.
    """
    config = settings.config
    with plain_errors():
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context
            store = await enter(open_store(config, sink.notify))
            aliases = {}
            if any(each.simulated for each in settings.endpoints):
                sink.notify("The sandbox is a simulated provider: its results and costs are not real.")
            if any(each.embedded for each in settings.endpoints) and not transport:
                aliases[ORIGIN] = await enter(embedded(config.sandbox))
                settings = _served_at(settings, aliases[ORIGIN])
            context = Context(
                store,
                config.rules(),
                sink.budget,
                config.retry,
                sink.write,
                sink.notify,
                config.window,
                config.keep_raw,
                sink.scope,
                settings.options,
                settings.reading["each"],
            )
            trio.lowlevel.add_instrument(context.workload)
            stack.callback(trio.lowlevel.remove_instrument, context.workload)
            make_lane = partial(_lane, context=context, transport=transport)
            reader = await enter(_open_reader(settings, context, make_lane, aliases))
            opened = [await enter(open_stage(settings, context, make_lane)) for open_stage in stages]
            nursery = await enter(trio.open_nursery())
            capacity = _capacity(settings) if bounded else math.inf
            yield Mill(
                settings,
                sink,
                nursery,
                cache=cache,
                has_folder=earlier_pages is not None,
                make_dedup=partial(Dedup, capacity=capacity, memory=memory, find_similar=find_similar),
                make_fetcher=partial(
                    Fetcher,
                    list(map(make_lane, settings.chain)),
                    context,
                    spread=config.spread,
                    fallback_on_empty=config.fallback_on_empty,
                    tickets=tickets or {},
                    earlier_pages=earlier_pages,
                ),
                pages=Pages(reader, nursery, sink, backlog, cache, approve),
                stages=opened,
            )
            nursery.cancel_scope.cancel()


@asynccontextmanager
async def serve(
    mill: Mill, on_end: Callable[[], None] = lambda: None
) -> AsyncIterator[trio.MemorySendChannel[list[Query]]]:
    """Keep a mill flowing beside the block, which sends it queries and holds itself back."""
    to_mill, source = trio.open_memory_channel[list[Query]](math.inf)

    async def flow() -> None:
        await mill.flow(source)
        on_end()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(flow)
        try:
            yield to_mill
        finally:
            to_mill.close()
            mill.stop()
        nursery.cancel_scope.relative_deadline = CLOSING_GRACE_S
