"""One provider's part in a benchmark: a pipeline of its own, writing to the journal that all share."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import httpx
import trio

from querymill.config.endpoints import Endpoint
from querymill.config.settings import Settings
from querymill.mill import Mill, open_mill
from querymill.runs.session import Session
from querymill.stages.limit.budget import Budget
from querymill.stages.records import Attempt, Deferral, Outcome, Query


@dataclass(slots=True)
class ProviderSink:
    """The sink of one provider's pipeline."""

    session: Session  # of all providers
    budget: Budget  # its own share
    on_landing: Callable[[Attempt], None] = lambda attempt: None
    finished: list[str] = field(default_factory=list)
    deferral: Deferral | None = None  # the latest reason for which a query stayed pending
    heard: trio.Event = field(default_factory=trio.Event)  # set by an outcome, or a request that went wrong

    @property
    def scope(self) -> str:
        return self.session.scope

    def write(self, table: str, rows: Sequence[Any]) -> bool:
        for attempt in rows if table == "attempts" else ():
            self.on_landing(attempt)
            if attempt.outcome != "ok" or attempt.empty_query_ids:  # its outcome may wait for other queries
                self.heard.set()
        return self.session.write(table, rows)

    def rows(self, outcomes: list[Outcome]) -> None:
        self.session.rows(outcomes)
        self.heard.set()
        for outcome in outcomes:
            if not isinstance(outcome.result, Deferral):
                self.finished.append(outcome.query.query_id)
            elif outcome.result.kind != "stopped":
                self.deferral = outcome.result

    def notify(self, message: str) -> None:
        self.session.notify(message)


@asynccontextmanager
async def open_provider_run(
    settings: Settings,
    endpoint: Endpoint,
    sink: ProviderSink,
    stopping: trio.Event,
    canaries: Sequence[tuple[str, Query]] = (),
    transport: httpx.AsyncBaseTransport | None = None,
) -> AsyncIterator[tuple[Mill, trio.MemorySendChannel[list[Query]]]]:
    """The block sends queries, and is cut short by `stopping`. What it has sent lands before this ends."""
    to_mill, source = trio.open_memory_channel[list[Query]](1)
    feeding = trio.CancelScope()

    async def stop_when_asked() -> None:
        await stopping.wait()
        feeding.cancel()
        mill.stop()

    alone = replace(settings, chain=[endpoint], readers=[], direct=True)
    async with open_mill(alone, sink, transport=transport) as mill, trio.open_nursery() as watching:
        for provider, query in canaries:
            if provider == endpoint.name:
                mill.fetcher.add_canary(provider, query)
        watching.start_soon(stop_when_asked)
        async with trio.open_nursery() as flowing:
            flowing.start_soon(mill.flow, source)
            with to_mill, feeding:
                yield mill, to_mill
        watching.cancel_scope.cancel()
