"""One invocation of a run, from the plan to `results.duckdb`."""

import math
import sqlite3
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Protocol

import msgspec
import trio

from querymill.config.setup import Setup
from querymill.config.state import open_cache
from querymill.mill import Mill, Wiring, open_mill
from querymill.runs import resume
from querymill.runs.feed import RowPump, approved
from querymill.runs.index import Index
from querymill.runs.plan import Plan, Spool, complete, survey
from querymill.runs.recorder import Recorder
from querymill.runs.similar import open_similar
from querymill.runs.summary import Summary, Tally
from querymill.sinks.folder import database
from querymill.sinks.folder.journal import Journal
from querymill.sinks.folder.manifest import read_manifest
from querymill.sinks.folder.parts import convert_all
from querymill.sinks.folder.writer import Folder, open_folder
from querymill.stages.approval import Approve
from querymill.stages.cache.stage import Cache
from querymill.stages.dedup import FindSimilar
from querymill.stages.errors import ConfigError, InputError, QuerymillError, StorageError, write_error
from querymill.stages.fetch.fetcher import NO_PROVIDER
from querymill.stages.limit.budget import Budget
from querymill.stages.notices import Notices, log
from querymill.stages.pages.rows import PageBacklog
from querymill.stages.records import Query, Row

PROGRESS_EVERY_S = 0.25
COUNT_STREAM_FOR_S = 5  # once nothing more can be sent, a stream is read on for so long, to count its rows


class Rows(Protocol):
    """A query list, as `sources.open_source` gives it."""

    @property
    def streaming(self) -> bool: ...
    @property
    def description(self) -> str: ...
    @property
    def warnings(self) -> Sequence[str]: ...
    def __iter__(self) -> Iterator[Row]: ...


class Watcher:
    """Whoever follows a run. This one only logs."""

    asks = False  # whether a person decides on the plan

    def inform(self, message: str) -> None:
        log.info("%s", message)

    def warn(self, message: str) -> None:
        log.warning("%s", message)

    def confirm(self, plan: Plan) -> bool:
        return True

    def progress(self, tally: Tally) -> None:
        pass


@dataclass(slots=True)
class _Work:
    """What is open while a run lasts."""

    folder: Folder
    index: Index
    spool: Spool | None  # None for a stream
    backlog: PageBacklog
    cache: Cache | None
    budget: Budget


@dataclass
class Run:
    setup: Setup
    source: Rows
    out: Path
    watcher: Watcher
    retry_failed: bool = False
    dry_run: bool = False
    approve: Approve | None = None
    variant: str = ""  # in a benchmark, the provider whose turn it is
    dedup: bool = True
    max_requests: float = math.inf

    def __post_init__(self) -> None:
        self.interrupted = False
        self.sending = False
        self._tally = Tally()
        self._troubles: list[str] = []
        self._notify = Notices(self.watcher.warn)
        self._token: trio.lowlevel.TrioToken | None = None
        self._stop: Callable[[], None] = lambda: None

    def interrupt(self) -> None:
        """Let requests in flight land, then end. Safe from any thread or signal handler."""
        self.interrupted = True
        if self._token:
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(lambda: self._stop())

    def execute(self) -> Plan | Summary:
        """Blocks. Returns the plan alone after a dry run, or if the watcher declines it."""
        if not self.dry_run:
            self.setup.require_keys()
        with ExitStack() as stack:
            work = self._open(stack)
            plan = self._plan(work)
            if self.dry_run or not self.watcher.confirm(plan):
                return plan
            folder = work.folder
            find_similar = stack.enter_context(open_similar(self.setup, folder.scratch, folder.path))
            resume.keep_options(folder, self.setup)
            if self.retry_failed and work.spool:
                folder.forget(
                    failures := resume.failures_to_replace(folder, work.spool, self.setup.config.pages.top)
                )
                work.index.forget_pages(failures)
            run_id, settings = uuid.uuid4().hex[:12], self.setup.without_secrets()
            row = {
                "started_at": (started := time.time()),
                "version": version("querymill"),
                "settings": settings,
            }
            folder.record_run(run_id, row)
            self._send(work, run_id, find_similar)
            summary = self._summarise(work, started)
            try:
                ending = {"ended_at": time.time(), "summary": msgspec.json.encode(summary).decode()}
                folder.record_run(run_id, row | ending)
                database.build(folder.path)
            except OSError as error:
                self._trouble(write_error(folder.path, error))
                summary.stop(self._troubles)
            return summary

    def _open(self, stack: ExitStack) -> _Work:
        setup, config, path = self.setup, self.setup.config, self.out
        if self.dry_run and read_manifest(path) is None:
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder = stack.enter_context(open_folder(path))
        if not self.variant:
            resume.check_options(folder, setup)
        index = Index(
            folder.scratch / "index",
            setup.options,
            setup.priority,
            self.retry_failed,
            self.variant,
            self.dedup,
        )
        index.keeps_all = config.similar.enabled
        stack.enter_context(closing(index)).load(path)
        backlog = stack.enter_context(closing(PageBacklog(folder.scratch / "backlog")))
        if config.pages.top:
            backlog.add(resume.unread_hits(folder, config.pages.top, self.retry_failed))
        # Failed rows must all be known before they are replaced, so then even a stream is read first.
        streaming = self.source.streaming and not (self.dry_run or self.retry_failed)
        return _Work(
            folder,
            index,
            None if streaming else Spool(folder.scratch),
            backlog,
            stack.enter_context(open_cache(setup, self._notify)),
            Budget(config.budget, resume.spent_usd(folder), requests_left=self.max_requests),
        )

    def _plan(self, work: _Work) -> Plan:
        setup = self.setup
        plan = Plan([each.name for each in setup.chain], streaming=not work.spool)
        if work.spool:
            survey(
                plan,
                self.source,
                setup,
                work.index,
                work.cache,
                work.spool,
                self._check_interrupt,
                self.dry_run or self.watcher.asks,
            )
            self._tally.rows_to_do = plan.rows - plan.rows_done
        work.index.shrink()
        complete(plan, setup, work.backlog.waiting, work.budget.spent_usd)
        if plan.distinct and not setup.chain:
            raise ConfigError(f"{NO_PROVIDER.message} Nothing was sent.")
        self.watcher.inform(self.source.description)
        for warning in (*self.source.warnings, *plan.warnings):
            self._notify(warning)
        return plan

    def _send(self, work: _Work, run_id: str, find_similar: FindSimilar | None) -> None:
        folder, self.sending = work.folder, True
        journal = folder.open_journal(run_id)
        sink = Recorder(journal, work.index, self._tally, self._notify)
        parts = Wiring(sink, work.budget, work.cache, sink, find_similar, work.backlog, self.approve)
        parts.scope = folder.manifest["id"]
        try:
            trio.run(self._pipeline, work, parts, journal)
        except (OSError, sqlite3.Error, StorageError) as error:
            if not self._token:  # nothing has been sent
                raise
            self._trouble(error if isinstance(error, StorageError) else write_error(folder.path, error))
        finally:
            work.index.close()  # on a full disk, this makes room for the last answers
            work.backlog.close()
            if journal.trouble:
                self._trouble(write_error(folder.path, journal.trouble))
            try:
                journal.close()
            except OSError:
                self._trouble(
                    StorageError("The last answers could not be written, so their rows are pending.")
                )
        self.watcher.progress(self._tally)
        try:
            convert_all(folder.path)
        except OSError as error:
            self._trouble(write_error(folder.path, error))

    async def _pipeline(self, work: _Work, parts: Wiring, journal: Journal) -> None:
        feeding = trio.CancelScope()

        def stop() -> None:
            feeding.cancel()
            mill.stop()

        async with open_mill(self.setup, parts) as mill, trio.open_nursery() as nursery:
            self._token, self._stop = trio.lowlevel.current_trio_token(), stop
            journal.on_trouble = partial(self._token.run_sync_soon, stop)
            if self.interrupted:
                stop()
            to_mill, source = trio.open_memory_channel[list[Query]](1)
            nursery.start_soon(work.folder.keep, journal)
            nursery.start_soon(self._watch, mill, parts, None if work.spool else feeding)
            nursery.start_soon(self._feed, to_mill, feeding, work, journal)
            await mill.flow(source)
            nursery.cancel_scope.cancel()

    async def _feed(
        self,
        outbox: trio.MemorySendChannel[list[Query]],
        scope: trio.CancelScope,
        work: _Work,
        journal: Journal,
    ) -> None:
        tally, index, spool = self._tally, work.index, work.spool

        async def send(queries: list[Query]) -> None:
            await work.folder.caught_up(journal)
            await outbox.send(await approved(queries, self.approve))

        with outbox, scope:
            if spool:
                for window in spool.windows(self.setup.config.window_size):
                    await send(window)
                return
            with closing(RowPump(self.source)) as pump:
                try:
                    async for rows in pump:
                        if queries := index.identify(rows):
                            tally.rows_read += len(queries)
                            await send(queries)
                except InputError as error:
                    if not tally.rows_read:
                        raise
                    self._trouble(error)
            tally.rows_to_do = tally.rows_read
            for warning in self.source.warnings:
                self._notify(warning)

    async def _watch(self, mill: Mill, parts: Wiring, stream: trio.CancelScope | None) -> None:
        while True:
            self._tally.pages_to_do = parts.backlog.added if parts.backlog else 0
            self.watcher.progress(self._tally)
            if stream and self._tally.pending_reasons and mill.fetcher.exhausted:
                stream.deadline = min(stream.deadline, trio.current_time() + COUNT_STREAM_FOR_S)
            await trio.sleep(PROGRESS_EVERY_S)

    def _summarise(self, work: _Work, started: float) -> Summary:
        tally, top = self._tally, self.setup.config.pages.top
        if tally.rows_to_do is None and not self.interrupted:
            self._troubles.append("The rest of the input was not read.")
        summary = Summary(
            queries_pending=(tally.rows_to_do or tally.rows_read) - tally.rows_done,
            pages_pending=resume.count_unread(work.folder, top) if top else 0,
            pending_reasons=[*self._troubles, *(reason for reason, _ in tally.pending_reasons.most_common())],
            interrupted=self.interrupted,
            stopped=bool(self._troubles),
            simulated=any(each.simulated for each in self.setup.chain),
            duration_s=round(time.time() - started, 3),
        )
        summary.count(work.folder.path)
        return summary

    def _check_interrupt(self) -> None:
        if self.interrupted:
            raise KeyboardInterrupt

    def _trouble(self, error: QuerymillError) -> None:
        if str(error) not in self._troubles:
            self._troubles.append(str(error))
            self._notify(str(error))
