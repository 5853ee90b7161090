"""`querymill.stream`."""

import math
import tempfile
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, closing
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import httpx
import trio

from querymill.api.bridge import Bridge, approve_on, explaining_threads, transport_on
from querymill.api.loops import TrioLoop
from querymill.api.results import Handover, Result, result_of
from querymill.config.file import ConfigSource
from querymill.config.settings import READING, Age, Dollars, Settings, check_keywords, make_settings
from querymill.config.state import open_cache
from querymill.mill import QUEUED_WINDOW, open_mill, serve
from querymill.runs.feed import RowPump, approved
from querymill.runs.ids import StreamIds
from querymill.runs.memory import RecentAnswers, open_similar
from querymill.sources import open_source, search_reader
from querymill.sources.templates import Templates
from querymill.stages.approval import Approve
from querymill.stages.errors import UsageError, log
from querymill.stages.fetch.providers.queues import queue_of
from querymill.stages.limit.budget import Budget
from querymill.stages.options import OPTIONS
from querymill.stages.records import Outcome, Query, Row

_REMEMBERED_ROWS = 100_000
STREAM_KEYWORDS = (*OPTIONS, *READING, "priority", "similar")


@asynccontextmanager
async def stream(
    queries: object,
    *,
    providers: str | Sequence[str] | None = None,
    config: ConfigSource = None,
    templates: Templates | None = None,
    budget: Dollars | None = None,
    limit: int | None = None,
    cache: bool = True,
    max_age: Age | None = None,
    retry_empty: bool = False,
    approve: Approve | None = None,
    ahead: int | None = None,
    transport: httpx.AsyncBaseTransport | None = None,
    **options: Any,
) -> AsyncIterator[AsyncIterator[Result]]:
    """Under asyncio or trio, give one `Result` for each search as it finishes, in any order, with no folder.

    `queries` is anything that `run` takes, or an async iterable. At most `ahead` searches are made that
    the caller has not yet received, so a slow reader slows the spending. The default is 256, and far more
    for a provider with a queue. `options` are search options, and those that say how the list is read.
    """
    if ahead is not None and ahead < 1:
        raise UsageError(f"ahead is {ahead}; it must be 1 or more.")
    check_keywords("stream", options, STREAM_KEYWORDS)
    options |= {"providers": providers, "templates": templates, "budget": budget, "limit": limit}
    settings = make_settings(config, cache=cache, max_age=max_age, retry_empty=retry_empty, **options)
    settings.require_keys()
    ahead = ahead or (QUEUED_WINDOW if any(queue_of(each.provider) for each in settings.chain) else 256)
    bridge = Bridge()
    results = _Stream(bridge, queries, settings, approve_on(bridge.caller, approve), ahead)
    async with bridge.open(results.pipeline(transport_on(bridge.caller, transport))):
        yield results
    results.raise_trouble()


class _Stream(AsyncIterator[Result]):
    def __init__(
        self, bridge: Bridge, queries: object, settings: Settings, approve: Approve | None, ahead: int
    ) -> None:
        self._bridge = bridge
        self._queries = queries
        self._settings = settings
        self._approve = approve
        self._limit = settings.limit or math.inf
        self._one_loop = isinstance(bridge.caller, TrioLoop)  # so nothing need cross the bridge
        self._room = trio.Semaphore(ahead)
        # The caller takes outcomes from here itself, so that a cancelled wait cannot lose one on the way.
        self._finished = deque[Outcome]()
        self._news = trio.lowlevel.ParkingLot()
        self._ended = False
        self._trouble: Exception | None = None  # from the list or the callback

    async def __anext__(self) -> Result:
        if self._ended or self._finished:
            await self._bridge.caller.checkpoint()
        while not self._ended and not self._finished:
            await self._bridge.call(self._wait)
        if not self._finished:
            self.raise_trouble()
            raise StopAsyncIteration
        if self._one_loop:
            self._room.release()
        else:
            self._bridge.pipeline.soon(self._room.release)
        return result_of(self._finished.popleft())

    def raise_trouble(self) -> None:
        trouble, self._trouble = self._trouble, None
        if trouble:
            raise trouble

    @asynccontextmanager
    async def pipeline(self, transport: httpx.AsyncBaseTransport | None) -> AsyncIterator[None]:
        settings = self._settings
        sink = Handover(self._hand_over, Budget(settings.config.budget))
        ids = StreamIds(settings.options, settings.priority, _REMEMBERED_ROWS)
        with (
            tempfile.TemporaryDirectory() as scratch,
            RecentAnswers(Path(scratch, "answers"), settings.config.cache) as memory,
            open_cache(settings, sink.notify, skip_empty=settings.retry_empty) as cache,
            open_similar(settings, Path(scratch), None) as find_similar,
        ):
            async with (
                open_mill(
                    settings,
                    sink,
                    cache=cache,
                    memory=memory,
                    find_similar=find_similar,
                    approve=self._approve,
                    transport=transport,
                ) as mill,
                serve(mill, on_end=self._end) as to_mill,
                trio.open_nursery() as nursery,
            ):
                nursery.start_soon(self._feed, ids, to_mill)
                yield
                nursery.cancel_scope.cancel()

    async def _feed(self, ids: StreamIds, outbox: trio.MemorySendChannel[list[Query]]) -> None:
        async def send(rows: list[Row]) -> None:
            queries = deque(ids.identify(rows))
            while queries:
                if self._room.value:  # sending yields, and once for each item is enough
                    self._room.acquire_nowait()
                else:
                    await self._room.acquire()
                window = [queries.popleft()]
                while queries and self._room.value and not self._approve:  # a callback may take any time
                    self._room.acquire_nowait()
                    window.append(queries.popleft())
                await outbox.send(await approved(window, self._approve))

        async def send_items(items: AsyncIterable[object]) -> None:
            read, count = search_reader(**self._settings.reading), 0
            async for item in items:
                sending = partial(send, read(item))
                await (sending() if self._one_loop else self._bridge.call(sending))
                if (count := count + 1) >= self._limit:
                    break

        with outbox:
            try:
                if isinstance(self._queries, AsyncIterable):
                    await self._bridge.caller.call(partial(send_items, self._queries))
                else:
                    with closing(RowPump(self._rows())) as pump:
                        async for rows in pump:
                            await send(rows)
            except Exception as error:  # the rows before it, which may be paid for, come out first
                self._trouble = error

    def _rows(self) -> Iterator[Row]:
        with explaining_threads(), open_source(self._queries, **self._settings.reading) as source:
            yield from takewhile(lambda row: row.number <= self._limit, source)
        for warning in source.warnings:
            log.warning("%s", warning)

    async def _wait(self) -> None:
        if not self._ended and not self._finished:
            await self._news.park()

    def _hand_over(self, outcomes: list[Outcome]) -> None:
        self._finished += outcomes
        self._news.unpark_all()

    def _end(self) -> None:
        self._ended = True
        self._news.unpark_all()
