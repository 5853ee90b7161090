"""The part of a run that is on the event loop: rows go into the mill, and outcomes into the journal."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass

import trio

from querymill.config.settings import Settings
from querymill.mill import Mill, Wiring, open_mill
from querymill.runs.feed import RowPump, approved
from querymill.runs.plan import Rows
from querymill.runs.progress import Bulletin
from querymill.runs.watcher import Watcher
from querymill.runs.workspace import Workspace
from querymill.sinks.folder.journal import Journal
from querymill.stages.errors import InputError, QuerymillError
from querymill.stages.records import Query

COUNT_STREAM_FOR_S = 5  # once nothing more can be sent, a stream is read on for so long, to count its rows


class Brake:
    """Asks a pipeline to stop, from any thread or signal handler, also before it has started."""

    def __init__(self) -> None:
        self.pulled = False
        self._stop: Callable[[], None] | None = None

    @property
    def connected(self) -> bool:
        return self._stop is not None

    def connect(self, stop: Callable[[], None]) -> None:
        token = trio.lowlevel.current_trio_token()
        self._stop = lambda: token.run_sync_soon(stop)
        if self.pulled:
            stop()

    def pull(self) -> None:
        self.pulled = True
        if self._stop:
            with suppress(trio.RunFinishedError):
                self._stop()


@dataclass(slots=True)
class Dispatch:
    settings: Settings
    source: Rows
    work: Workspace
    wiring: Wiring
    journal: Journal
    watcher: Watcher
    on_trouble: Callable[[QuerymillError], None]
    bulletin: Bulletin

    async def run(self, brake: Brake) -> None:
        feeding = trio.CancelScope()

        def stop() -> None:
            feeding.cancel()
            mill.stop()

        async with open_mill(self.settings, self.wiring) as mill, trio.open_nursery() as nursery:
            if self.work.spool:  # only now is it sure that the run can start
                self.work.inputs.commit()
            brake.connect(stop)
            self.work.backlog.caught_up = lambda: self.work.folder.caught_up(self.journal)
            to_mill, source = trio.open_memory_channel[list[Query]](1)
            nursery.start_soon(self.work.folder.keep, self.journal)
            nursery.start_soon(self._watch, mill, feeding)
            nursery.start_soon(self._feed, to_mill, feeding)
            await mill.flow(source)
            nursery.cancel_scope.cancel()

    async def _feed(self, outbox: trio.MemorySendChannel[list[Query]], feeding: trio.CancelScope) -> None:
        work, tally = self.work, self.work.tally

        async def send(queries: list[Query]) -> None:
            await work.folder.caught_up(self.journal)
            await outbox.send(await approved(queries, self.wiring.approve))

        with outbox, feeding:
            if work.spool:
                for window in work.spool.windows(self.settings.config.window_size):
                    await send(window)
                return
            with closing(RowPump(self.source)) as pump:
                try:
                    async for rows in pump:
                        ids, states = work.ids.assign(rows)
                        work.inputs.add(rows, ids)
                        if queries := work.ids.to_do(rows, ids, states):
                            tally.rows_read += len(queries)
                            await send(queries)
                except InputError as error:
                    if not tally.rows_read:
                        raise
                    self.on_trouble(error)
            tally.rows_to_do = tally.rows_read
            for warning in self.source.warnings:
                self.wiring.sink.notify(warning)

    async def _watch(self, mill: Mill, feeding: trio.CancelScope) -> None:
        work, tally = self.work, self.work.tally
        while True:
            tally.pages_to_do = work.backlog.added
            held = mill.holdup()
            tally.bound, tally.waiting_for = (held.cause, held.words) if held else (None, None)
            self.watcher.progress(tally)
            self.bulletin.post(tally)
            if not work.spool and tally.pending_reasons and mill.fetcher.exhausted:
                feeding.deadline = min(feeding.deadline, trio.current_time() + COUNT_STREAM_FOR_S)
            await trio.sleep(self.watcher.progress_every_s)
