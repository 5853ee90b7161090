"""The pipeline. The command, the Python API and the MCP server all run `Mill.flow`."""

import math
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import httpx
import trio

from querymill.config.endpoints import Endpoint
from querymill.config.setup import Setup
from querymill.config.state import open_store
from querymill.sandbox.process import embedded
from querymill.sandbox.settings import ORIGIN
from querymill.stages.approval import Approve
from querymill.stages.batch import collect
from querymill.stages.cache.stage import Cache
from querymill.stages.dedup import Dedup, FindSimilar, Memory
from querymill.stages.fetch.fetcher import Fetcher
from querymill.stages.fetch.lane import Lane
from querymill.stages.fetch.sending import AttemptLog, Context, Sender
from querymill.stages.groups import plain_errors
from querymill.stages.http.connections import Connections
from querymill.stages.limit.account import Account, Batching
from querymill.stages.limit.budget import Budget
from querymill.stages.pages.backlog import drain
from querymill.stages.pages.reader import Service, open_reader
from querymill.stages.pages.rows import PageBacklog
from querymill.stages.pages.stage import PageLog, Pages, ServiceCalls, request_for, row_outcome
from querymill.stages.records import Outcome, PageRequest, Query
from querymill.stages.urls import as_url

PAGES_GRACE_S = 3  # after a stop, for pages that are already being fetched
CLOSING_GRACE_S = 2  # for answers that nobody waits for any more to reach the cache

_channel = partial(trio.open_memory_channel[list[Query]], 4)


class Sink(AttemptLog, PageLog, Protocol):
    """Where the pipeline's work ends up. Its methods must not wait."""

    def notify(self, message: str) -> None: ...


@dataclass(slots=True)
class Wiring:
    """What differs between a run into a folder, a stream and a client."""

    sink: Sink
    budget: Budget
    cache: Cache | None = None
    memory: Memory | None = None
    find_similar: FindSimilar | None = None
    backlog: PageBacklog | None = None
    approve: Approve | None = None
    transport: httpx.AsyncBaseTransport | None = None
    bounded: bool = True  # hold the source back; a client's callers bound themselves
    scope: str = field(default_factory=lambda: uuid.uuid4().hex)


class Mill:
    pages: Pages

    def __init__(self, setup: Setup, parts: Wiring, context: Context) -> None:
        self._config = config = setup.config
        self._parts = parts
        self._stopped = trio.Event()
        in_flight = sum(e.policy.concurrency * e.batch_size * len(e.groups) for e in setup.chain)
        capacity = min(max(2 * in_flight, 2000), 20_000) if parts.bounded else math.inf
        self.dedup = Dedup(self._deliver, capacity, parts.memory, parts.find_similar)
        self.fetcher = Fetcher(
            [_lane(endpoint, context, parts) for endpoint in setup.chain],
            context,
            self._bought,
            self.dedup.demand,
            spread=config.spread,
            fallback_on_empty=config.fallback_on_empty,
        )
        self.services = {
            each.name: ServiceCalls(_lane(each, context, parts), context) for each in setup.readers
        }

    @property
    def fetchers(self) -> list[Fetcher]:
        return [self.fetcher, *(service.fetcher for service in self.services.values())]

    async def flow(self, source: trio.MemoryReceiveChannel[list[Query]]) -> None:
        """source → batch → dedup → cache → limit, fetch, validate → pages, until the source is closed.

        Outcomes do not travel by channel. They reach the sink at once, through `dedup.land`, so that
        nothing that is paid for ever waits in memory.
        """
        config, cache, backlog = self._config, self._parts.cache, self._parts.backlog
        to_sort, windows = _channel()
        to_dedup, searches = _channel() if backlog else (to_sort, windows)
        to_cache, distinct = _channel()
        to_fetch, misses = _channel() if cache else (to_cache, distinct)
        async with trio.open_nursery() as services:
            for fetcher in self.fetchers:
                await services.start(fetcher.run)
            if cache:
                services.start_soon(cache.write_behind)
            services.start_soon(self._cut_pages_short)
            async with trio.open_nursery() as stages:
                stages.start_soon(collect, source, to_sort, config.window_size, config.window)
                stages.start_soon(self.dedup.run, searches, to_cache, self.fetcher.promote)
                if cache:
                    stages.start_soon(cache.run, distinct, to_fetch, self._land)
                if backlog:
                    stages.start_soon(backlog.take_url_rows, windows, to_dedup, self._parts.sink)
                    stages.start_soon(drain, backlog, self._read_from_backlog, config.pages)
                with misses:
                    async for window in misses:
                        self._fetch(window)
                await self.dedup.all_landed()
                if backlog:
                    backlog.close_input()
            for fetcher in self.fetchers:
                await fetcher.landed_all()
            services.cancel_scope.cancel()

    def stop(self) -> None:
        """Let requests in flight land, and leave everything else pending."""
        self._stopped.set()
        if self._parts.backlog:
            self._parts.backlog.stop()
        for fetcher in self.fetchers:
            fetcher.halt()

    def _fetch(self, queries: Sequence[Query]) -> None:
        searches = []
        for query in queries:
            if as_url(query.text):  # with no backlog to take it
                self.pages.nursery.start_soon(self._read_row, query)
            else:
                searches.append(query)
        self.fetcher.submit(searches)

    def _bought(self, outcomes: list[Outcome]) -> None:
        self._land(outcomes)
        if self._parts.cache:
            self._parts.cache.put(outcomes)

    def _land(self, outcomes: list[Outcome]) -> None:
        if again := self.dedup.land(outcomes):
            self.pages.nursery.start_soon(self._fetch_again, again)

    async def _fetch_again(self, queries: list[Query]) -> None:
        self._fetch(queries)

    def _deliver(self, outcomes: list[Outcome]) -> None:
        self._parts.sink.rows(outcomes)
        if self._parts.backlog and self._config.pages.top:
            self._parts.backlog.add_hits(outcomes, self._config.pages.top, self._parts.sink)

    async def _read_from_backlog(self, request: PageRequest) -> None:
        assert self._parts.backlog
        self._parts.backlog.finish(request, await self.pages.read(request), self._parts.sink)

    async def _read_row(self, query: Query) -> None:
        page = await self.pages.read(request_for(query), correlation_id=query.correlation_id)
        self._land([row_outcome(query, page, with_text=True)])

    async def _cut_pages_short(self) -> None:
        await self._stopped.wait()
        for service in self.services.values():
            await service.fetcher.landed_all()
        await trio.sleep(PAGES_GRACE_S)
        self.pages.cancel_all()


def _lane(endpoint: Endpoint, context: Context, parts: Wiring) -> Lane:
    provider, groups = endpoint.provider, endpoint.groups
    name = endpoint.name if provider.searches else f"{endpoint.name} pages"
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
    connections = Connections(provider.base_url, parts.transport)
    return Lane(Sender(endpoint.name, provider, connections, context), accounts, context)


@asynccontextmanager
async def open_mill(setup: Setup, parts: Wiring) -> AsyncIterator[Mill]:
    config, sink = setup.config, parts.sink
    with plain_errors():
        async with AsyncExitStack() as stack:
            store = await stack.enter_async_context(open_store(config, sink.notify))
            aliases = {}
            if any(each.simulated for each in setup.endpoints):
                sink.notify("The sandbox is a simulated provider: its results and costs are not real.")
            if (inside := [each for each in setup.endpoints if each.embedded]) and not parts.transport:
                aliases[ORIGIN] = await stack.enter_async_context(embedded(config.sandbox))
                for endpoint in inside:
                    endpoint.provider.base_url = aliases[ORIGIN]
            context = Context(
                store,
                config.rules(),
                parts.budget,
                config.retry,
                sink,
                sink.notify,
                config.window,
                config.keep_raw,
                parts.scope,
            )
            mill = Mill(setup, parts, context)
            services = {
                each.name: Service(
                    each.provider.kind, each.price("", setup.options) or 0, mill.services[each.name]
                )
                for each in setup.readers
            }
            trusted = [each.provider.base_url for each in setup.endpoints if each.simulated]
            reader = await stack.enter_async_context(
                open_reader(config.pages, services, direct=setup.direct, aliases=aliases, trusted=trusted)
            )
            nursery = await stack.enter_async_context(trio.open_nursery())
            # A page that one run was allowed to read is not handed to a run that is not.
            cache_scope = f"page {config.pages.allow_private} {bool(trusted)} {config.pages.min_length}"
            mill.pages = Pages(reader, nursery, sink, parts.cache, cache_scope, parts.approve)
            yield mill
            nursery.cancel_scope.cancel()


@asynccontextmanager
async def serve(
    setup: Setup, parts: Wiring, on_end: Callable[[], None] = lambda: None
) -> AsyncIterator[tuple[Mill, trio.MemorySendChannel[list[Query]]]]:
    """Keep a pipeline flowing beside the block, which sends it queries and holds itself back."""
    to_mill, source = trio.open_memory_channel[list[Query]](math.inf)

    async def flow() -> None:
        await mill.flow(source)
        on_end()

    async with open_mill(setup, parts) as mill, trio.open_nursery() as nursery:
        nursery.start_soon(flow)
        yield mill, to_mill
        to_mill.close()
        mill.stop()
        nursery.cancel_scope.relative_deadline = CLOSING_GRACE_S
