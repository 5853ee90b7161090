"""`querymill.stream`."""

import math
import tempfile
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import Unpack

import httpx
import trio

from querymill.api.arguments import ListOptions, setup_for, split
from querymill.api.results import Handover, Result, result_of
from querymill.config.file import ConfigSource
from querymill.config.state import open_cache
from querymill.mill import Wiring, serve
from querymill.runs.feed import RowPump, approved
from querymill.runs.index import Index
from querymill.runs.similar import open_similar
from querymill.sources import open_source
from querymill.stages.approval import Approve
from querymill.stages.errors import UsageError
from querymill.stages.limit.budget import Budget
from querymill.stages.records import Outcome, Query, Row


@asynccontextmanager
async def stream(
    queries: object,
    *,
    providers: str | Sequence[str] | None = None,
    config: ConfigSource = None,
    budget: float | None = None,
    cache: bool = True,
    approve: Approve | None = None,
    ahead: int = 256,
    transport: httpx.AsyncBaseTransport | None = None,
    **options: Unpack[ListOptions],
) -> AsyncIterator[AsyncIterator[Result]]:
    """Under trio, give one `Result` for each row as it finishes, in any order. No folder is written.

    `queries` is anything that `run` takes, or an async iterable. At most `ahead` rows are searched that
    the caller has not yet received, so a slow reader slows the spending.
    """
    if ahead < 1:
        raise UsageError(f"ahead is {ahead}; it must be 1 or more.")
    reading, searching = split(options)
    setup = setup_for(providers, config, budget, cache, searching)
    setup.require_keys()
    to_caller, finished = trio.open_memory_channel[Outcome](math.inf)
    room = trio.Semaphore(ahead)

    def hand_over(outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            to_caller.send_nowait(outcome)

    async def feed(outbox: trio.MemorySendChannel[list[Query]]) -> None:
        async def send(rows: list[Row]) -> None:
            for query in index.identify(rows):
                await room.acquire()
                await outbox.send(await approved([query], approve))

        with outbox:
            if isinstance(queries, AsyncIterable):
                async for item in queries:
                    if not isinstance(item, str) or item.strip():
                        with open_source([item], **reading) as source:
                            await send(list(source))
                return
            opening = partial(open_source, queries, **reading)
            with await trio.to_thread.run_sync(opening, abandon_on_cancel=True) as source:
                with closing(RowPump(source)) as pump:
                    async for rows in pump:
                        await send(rows)
                for warning in source.warnings:
                    sink.notify(warning)

    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        index = stack.enter_context(closing(Index(scratch / "index", setup.options, setup.priority)))
        sink = Handover(hand_over)
        parts = Wiring(
            sink,
            Budget(setup.config.budget),
            cache=stack.enter_context(open_cache(setup, sink.notify)),
            memory=index,
            find_similar=stack.enter_context(open_similar(setup, scratch, None)),
            approve=approve,
            transport=transport,
        )
        async with (
            serve(setup, parts, on_end=to_caller.close) as (_, to_mill),
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(feed, to_mill)
            yield _Results(finished, room)
            nursery.cancel_scope.cancel()


class _Results(AsyncIterator[Result]):
    def __init__(self, finished: trio.MemoryReceiveChannel[Outcome], room: trio.Semaphore) -> None:
        self._finished = finished
        self._room = room

    async def __anext__(self) -> Result:
        outcome = await anext(self._finished)
        self._room.release()
        return result_of(outcome)
