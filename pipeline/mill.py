"""The pipeline. The command, the Python API and the MCP server all run `Mill.flow`."""

import math
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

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
from querymill.stages.fetch.bounds import Holdup
from querymill.stages.fetch.fetcher import Fetcher
from querymill.stages.fetch.lane import Lane
from querymill.stages.fetch.providers.queues import queue_of
from querymill.stages.fetch.sending import Context, Sender
from querymill.stages.groups import plain_errors
from querymill.stages.http.connections import Connections
from querymill.stages.limit.account import Account, Batching
from querymill.stages.limit.budget import Budget
from querymill.stages.pages.backlog import Backlog
from querymill.stages.pages.reader import Service, open_reader
from querymill.stages.pages.stage import PageLog, Pages
from querymill.stages.records import Answer, Outcome, Query, Ticket, UrlQuery

CLOSING_GRACE_S = 2  # for answers that nobody waits for any more to reach the cache
QUEUED_WINDOW = 30_000  # rows under way where they wait in a provider's queue: 30 a second for 1,000 s

_channel = partial(trio.open_memory_channel[list[Query]], 4)


class Sink(PageLog, Protocol):
    """Where the pipeline's work ends up. Its methods must not wait."""

    def write(self, table: str, rows: Sequence[Any]) -> bool: ...
    def notify(self, message: str) -> None: ...


@dataclass(slots=True)
class Wiring:
    """What differs between a run into a folder, a stream and a client."""

    sink: Sink
    budget: Budget
    cache: Cache | None = None
    memory: Memory | None = None
    find_similar: FindSimilar | None = None
    backlog: Backlog | None = None
    approve: Approve | None = None
    transport: httpx.AsyncBaseTransport | None = None
    bounded: bool = True  # hold the source back; a client's callers bound themselves
    scope: str = field(default_factory=lambda: uuid.uuid4().hex)
    known_good: Sequence[tuple[str, Query]] = ()  # what each provider has answered before, for canaries
    tickets: dict[str, list[Ticket]] = field(default_factory=dict)  # that earlier runs left open


class Mill:
    """The stages, joined. Made by `open_mill`."""

    def __init__(
        self, settings: Settings, wiring: Wiring, context: Context, pages: Pages, nursery: trio.Nursery
    ) -> None:
        self._config = config = settings.config
        self._sink, self._cache, self._nursery = wiring.sink, wiring.cache, nursery
        in_flight = sum(e.policy.concurrency * e.batch_size * len(e.groups) for e in settings.chain)
        capacity = min(max(2 * in_flight, 2000), 20_000) if wiring.bounded else math.inf
        if any(queue_of(each.provider) for each in settings.chain):
            capacity = max(capacity, QUEUED_WINDOW)
        self._all_fed = self._all_searched = False
        self.pages = pages
        self.dedup = Dedup(self._deliver, capacity, wiring.memory, wiring.find_similar)
        self.fetcher = Fetcher(
            [_lane(endpoint, context, wiring) for endpoint in settings.chain],
            context,
            self._bought,
            self.dedup.demand,
            spread=config.spread,
            fallback_on_empty=config.fallback_on_empty,
            tickets=wiring.tickets,
        )
        for provider, query in wiring.known_good:
            self.fetcher.vouch(provider, query)
        self.fetchers = [self.fetcher, *(service.fetcher for service in pages.reader.services.values())]

    async def flow(self, source: trio.MemoryReceiveChannel[list[Query]]) -> None:
        """source → batch → dedup → cache → limit, fetch, validate → pages, until the source is closed.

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
            async with trio.open_nursery() as stages:
                stages.start_soon(
                    collect, source, to_dedup, config.window_size, config.window, pages.set_aside
                )
                stages.start_soon(self.dedup.run, windows, to_cache, self.fetcher.promote)
                if cache:
                    stages.start_soon(cache.run, distinct, to_fetch, self._recalled)
                    services.start_soon(cache.write_behind)
                stages.start_soon(pages.run)
                with misses:
                    async for window in misses:
                        await self._fetch(window)
                self._all_fed = True
                await self.dedup.all_landed()
                self._all_searched = True
                pages.schedule.close()
            for fetcher in self.fetchers:
                await fetcher.landed_all()
            services.cancel_scope.cancel()

    def holdup(self) -> Holdup | None:
        """What holds the searches back. Nothing does once the last of them are in flight."""
        found = None if self._all_searched else self.fetcher.holdup()
        return None if found and found.cause == "this machine" and self._all_fed else found

    def stop(self) -> None:
        """Let requests in flight land, and leave everything else pending."""
        self.pages.stop()
        for fetcher in self.fetchers:
            fetcher.halt()

    async def _fetch(self, queries: Sequence[Query]) -> None:
        self.fetcher.submit([query for query in queries if not isinstance(query, UrlQuery)])
        for query in queries:
            if isinstance(query, UrlQuery):
                self._nursery.start_soon(self._read, query)

    async def _read(self, row: UrlQuery) -> None:
        self._land([await self.pages.read_row(row)])

    def _recalled(self, outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            if isinstance(answer := outcome.result, Answer) and answer.hits:
                self.fetcher.vouch(answer.provider, outcome.query)
        self._land(outcomes)

    def _bought(self, outcomes: list[Outcome]) -> None:
        self._land(outcomes)
        if self._cache:
            self._cache.put(outcomes)

    def _land(self, outcomes: list[Outcome]) -> None:
        if again := self.dedup.land(outcomes):
            self._nursery.start_soon(self._fetch, again)

    def _deliver(self, outcomes: list[Outcome]) -> None:
        self._sink.rows(outcomes)
        self.pages.follow(outcomes)


def _lane(endpoint: Endpoint, context: Context, wiring: Wiring) -> Lane:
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
    connections = Connections(provider.base_url, wiring.transport)
    return Lane(Sender(endpoint.name, provider, connections, context), accounts, context)


def _served_at(settings: Settings, origin: str) -> Settings:
    """The settings, with its embedded sandbox at the address that it has been given."""

    def moved(endpoints: Sequence[Endpoint]) -> list[Endpoint]:
        return [replace(e, provider=e.provider.at(origin)) if e.embedded else e for e in endpoints]

    return replace(settings, chain=moved(settings.chain), readers=moved(settings.readers))


@asynccontextmanager
async def open_mill(settings: Settings, wiring: Wiring) -> AsyncIterator[Mill]:
    config, sink = settings.config, wiring.sink
    with plain_errors():
        async with AsyncExitStack() as stack:
            store = await stack.enter_async_context(open_store(config, sink.notify))
            aliases = {}
            if any(each.simulated for each in settings.endpoints):
                sink.notify("The sandbox is a simulated provider: its results and costs are not real.")
            if any(each.embedded for each in settings.endpoints) and not wiring.transport:
                aliases[ORIGIN] = await stack.enter_async_context(embedded(config.sandbox))
                settings = _served_at(settings, aliases[ORIGIN])
            context = Context(
                store,
                config.rules(),
                wiring.budget,
                config.retry,
                sink.write,
                sink.notify,
                config.window,
                config.keep_raw,
                wiring.scope,
            )
            trio.lowlevel.add_instrument(context.workload)
            stack.callback(trio.lowlevel.remove_instrument, context.workload)
            services = {
                each.name: Service(
                    _lane(each, context, wiring), context, each.price("", settings.options) or 0
                )
                for each in settings.readers
            }
            trusted = [each.provider.base_url for each in settings.endpoints if each.simulated]
            reader = await stack.enter_async_context(
                open_reader(config.pages, services, direct=settings.direct, aliases=aliases, trusted=trusted)
            )
            nursery = await stack.enter_async_context(trio.open_nursery())
            pages = Pages(reader, nursery, sink, wiring.backlog, wiring.cache, wiring.approve)
            yield Mill(settings, wiring, context, pages, nursery)
            nursery.cancel_scope.cancel()


@asynccontextmanager
async def serve(
    settings: Settings, wiring: Wiring, on_end: Callable[[], None] = lambda: None
) -> AsyncIterator[tuple[Mill, trio.MemorySendChannel[list[Query]]]]:
    """Keep a pipeline flowing beside the block, which sends it queries and holds itself back."""
    to_mill, source = trio.open_memory_channel[list[Query]](math.inf)

    async def flow() -> None:
        await mill.flow(source)
        on_end()

    async with open_mill(settings, wiring) as mill, trio.open_nursery() as nursery:
        nursery.start_soon(flow)
        yield mill, to_mill
        to_mill.close()
        mill.stop()
        nursery.cancel_scope.relative_deadline = CLOSING_GRACE_S
