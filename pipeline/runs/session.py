"""One invocation that spends money into a folder, be it a run, a benchmark or questions to a model."""

import sqlite3
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any, Literal, TypeAlias

import msgspec
import trio

from querymill.config.settings import Settings
from querymill.mill import Mill
from querymill.runs.answer_table import refresh_answers
from querymill.runs.progress import ProgressFile, Tally, Watcher
from querymill.runs.resume import spent_usd
from querymill.runs.summary import Summary, ThisRun
from querymill.sinks.folder.duckdb_file import build_database
from querymill.sinks.folder.parts import convert_all
from querymill.sinks.folder.schema import RunRow
from querymill.sinks.folder.writer import Folder, Offload
from querymill.stages.errors import Notices, QuerymillError, StorageError, plain_errors, write_error
from querymill.stages.limit.budget import Budget
from querymill.stages.records import Deferral, Outcome, Query

Feed: TypeAlias = Callable[[Callable[[list[Query]], Awaitable[None]]], Awaitable[None]]  # is given `send`


def offload_for(clock: trio.abc.Clock | None) -> Offload:
    """A clock that jumps would not wait for a thread, so with one the work is done on the loop."""

    async def at_once(work: Callable[[], Any]) -> Any:
        await trio.lowlevel.checkpoint()
        return work()

    return at_once if clock else trio.to_thread.run_sync


class StopSignal:
    """Asks a pipeline to stop, from any thread or signal handler, also before it has started."""

    def __init__(self) -> None:
        self.is_set = False
        self._stop: Callable[[], None] | None = None

    @property
    def connected(self) -> bool:
        return self._stop is not None

    def connect(self, stop: Callable[[], None]) -> None:
        token = trio.lowlevel.current_trio_token()
        self._stop = lambda: token.run_sync_soon(stop)
        if self.is_set:
            stop()

    def set(self) -> None:
        self.is_set = True
        if self._stop:
            with suppress(trio.RunFinishedError):
                self._stop()


class Session:
    """The pipeline's sink: what it is given goes to the journal first, and then into the tally.

    Making one adds a row to `runs`. Then call `send`, and `finish`. The settings should be those that
    `resume.with_folder_settings` gives, because the folder keeps their budget from here on.
    """

    def __init__(
        self,
        folder: Folder,
        settings: Settings,
        watcher: Watcher,
        stop: StopSignal,
        tally: Tally | None = None,
        notify: Callable[[str], None] | None = None,
        command: Literal["ask"] | None = None,
    ) -> None:
        self.folder = folder
        self.scope: str = folder.manifest["id"]
        self.run_id = uuid.uuid4().hex[:12]
        self.budget = Budget(settings.config.budget, spent_usd(folder))
        self.tally = tally or Tally()
        self.troubles: list[str] = []  # why it stopped, where no row is to blame
        self._watcher, self._stop, self._notify = watcher, stop, notify or Notices(watcher.warn)
        self._simulated = any(each.simulated for each in settings.chain)
        self._page_sizes: dict[str | None, int] = {
            each.name: each.provider.billed_page for each in settings.chain if each.provider.billed_page
        }
        self._row = RunRow(self.run_id, time.time(), None, version("querymill"), settings.without_secrets())
        self._row.command = command
        folder.describe({"budget_usd": self.budget.limit_usd})
        folder.record_run(self._row)
        self._journal = folder.open_journal(self.run_id, stop.set)

    def write(self, table: str, rows: Sequence[Any]) -> bool:
        if table == "attempts":
            self.tally.count_attempts(rows)
        return self._journal.write(table, rows)

    def rows(self, outcomes: list[Outcome]) -> None:
        finished = [outcome for outcome in outcomes if not isinstance(outcome.result, Deferral)]
        self._journal.write_outcomes(finished, time.time(), self._page_sizes)
        self.tally.count_outcomes(outcomes)

    def notify(self, message: str) -> None:
        self._notify(message)

    def report(self, trouble: QuerymillError) -> None:
        """Note something that leaves the work unfinished."""
        if str(trouble) not in self.troubles:
            self.troubles.append(str(trouble))
            self.notify(str(trouble))

    def wind_down(self, error: Exception) -> None:
        """The disk has failed under something beside the journal. What is in flight can still land."""
        self._journal.give_up_reserve(OSError(error))

    def send(self, work: Callable[[], Awaitable[None]], clock: trio.abc.Clock | None = None) -> None:
        """Block while `work` runs on an event loop, and leave all that it wrote in Parquet parts."""

        async def main() -> None:
            with plain_errors():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self.folder.keep, self._journal)
                    await work()
                    nursery.cancel_scope.cancel()

        try:
            self._run(main, clock)
        except QuerymillError:  # it could not start, and must not cost the folder its database
            with suppress(OSError, StorageError):
                convert_all(self.folder.path)
                build_database(self.folder.path)
            raise
        self._watcher.progress(self.tally)
        with self.surviving_write_errors():
            convert_all(self.folder.path)

    async def drive(self, mill: Mill, feed: Feed | None = None) -> None:
        """Run a mill to its end, showing its progress. Without a `feed` of searches only its stages work."""
        feeding = trio.CancelScope()
        outbox, source = trio.open_memory_channel[list[Query]](1)

        def stop() -> None:
            feeding.cancel()
            mill.stop()

        async def send(queries: list[Query]) -> None:
            await self.folder.caught_up()
            await outbox.send(queries)

        async def supply() -> None:
            with outbox, feeding:
                try:
                    if feed:
                        await feed(send)
                except sqlite3.Error as error:
                    self.wind_down(error)

        self._stop.connect(stop)
        self.tally.stages = [stage.progress for stage in mill.stages]
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._watch, mill)
            nursery.start_soon(supply)
            await mill.flow(source)
            nursery.cancel_scope.cancel()

    def summary(self, *, interrupted: bool) -> Summary:
        """The start of a summary: what the session knows. `Summary.count` adds what the folder holds."""
        tally, pending = self.tally, self.tally.pending()
        return Summary(
            pending_reasons=[each.message for each in pending],
            pending_kinds=list(dict.fromkeys(each.kind for each in pending)),
            interrupted=interrupted,
            simulated=self._simulated,
            duration_s=round(time.time() - self._row.started_at, 3),
            budget_usd=self.budget.limit_usd,
            this_run=ThisRun(tally.rows_done, tally.cached, tally.requests, round(tally.cost_usd, 9)),
        )

    def finish(self, summary: Summary, **more: object) -> None:
        """Store the summary, with any `more` fields, and build `results.duckdb`."""
        summary.stop(self.troubles)
        with self.surviving_write_errors():
            self._row.ended_at = time.time()
            self._row.summary = msgspec.json.encode(summary.as_dict() | more).decode()
            self.folder.record_run(self._row)
            if not self._row.command:  # the list may have changed; `ask` has seen to its own
                refresh_answers(self.folder)
            build_database(self.folder.path)
        summary.stop(self.troubles)

    @contextmanager
    def surviving_write_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            if not self._journal.trouble:  # or else the disk's trouble has been told already
                self.report(write_error(self.folder.path, error))

    def _run(self, main: Callable[[], Awaitable[None]], clock: trio.abc.Clock | None) -> None:
        try:
            trio.run(main, clock=clock)
        except (OSError, sqlite3.Error, StorageError) as error:
            if not self._stop.connected:  # nothing has been sent
                raise
            self.report(error if isinstance(error, StorageError) else write_error(self.folder.path, error))
        finally:
            if self._journal.trouble:
                self.report(write_error(self.folder.path, self._journal.trouble))
            try:
                self._journal.close()
            except OSError:
                self.report(StorageError("The last answers could not be written, so their rows are pending."))

    async def _watch(self, mill: Mill) -> None:
        tally, file = self.tally, ProgressFile(self.folder.path, self.run_id, simulated=self._simulated)
        while True:
            held = mill.bottleneck()
            tally.bound, tally.waiting_for = (held.cause, held.words) if held else (None, None)
            self._watcher.progress(tally)
            file.post(tally)
            await trio.sleep(self._watcher.progress_every_s)
