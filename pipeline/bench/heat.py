"""One provider's part in a benchmark: a pipeline of its own, writing to the journal that all share."""

import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import trio

from querymill.config.endpoints import Endpoint
from querymill.config.settings import Settings
from querymill.mill import Mill, Wiring, open_mill
from querymill.runs.summary import Tally
from querymill.sinks.folder.journal import Journal
from querymill.stages.records import Attempt, Deferral, Failure, Outcome, Page, Query


@dataclass(slots=True)
class HeatLog:
    """The sink of one provider's pipeline."""

    journal: Journal
    tally: Tally  # of all providers
    notify: Callable[[str], None]
    on_landing: Callable[[Attempt], None] = lambda attempt: None
    finished: list[str] = field(default_factory=list)
    held_up: Deferral | None = None

    def write(self, table: str, rows: Sequence[Any]) -> bool:
        taken = self.journal.write(table, rows)
        for attempt in rows if table == "attempts" else ():
            self.tally.requests += 1
            self.tally.rate_limited += attempt.outcome == "rate_limited"
            self.tally.cost_usd += attempt.cost_usd
            self.on_landing(attempt)
        return taken

    def rows(self, outcomes: list[Outcome]) -> None:
        finished = []
        for outcome in outcomes:
            if not isinstance(outcome.result, Deferral):
                finished.append(outcome)
            elif outcome.result.kind != "stopped":
                self.held_up = outcome.result
        self.journal.write_outcomes(finished, time.time())
        self.finished += (outcome.query.query_id for outcome in finished)
        self.tally.rows_done += len(finished)
        self.tally.failed += sum(isinstance(outcome.result, Failure) for outcome in finished)

    def page(self, page: Page | Deferral) -> None:
        """A benchmark reads no pages."""

    def known_page(self, canonical_url: str) -> Page | None:
        return None


@asynccontextmanager
async def open_heat(
    settings: Settings, endpoint: Endpoint, wiring: Wiring, stopping: trio.Event
) -> AsyncIterator[tuple[Mill, trio.MemorySendChannel[list[Query]]]]:
    """The block sends queries, and is cut short by `stopping`. What it has sent lands before this ends."""
    to_mill, source = trio.open_memory_channel[list[Query]](1)
    feeding = trio.CancelScope()

    async def stop_when_asked() -> None:
        await stopping.wait()
        feeding.cancel()
        mill.stop()

    alone = replace(settings, chain=[endpoint], readers=[], direct=True)
    async with open_mill(alone, wiring) as mill, trio.open_nursery() as watching:
        watching.start_soon(stop_when_asked)
        async with trio.open_nursery() as flowing:
            flowing.start_soon(mill.flow, source)
            with to_mill, feeding:
                yield mill, to_mill
        watching.cancel_scope.cancel()
