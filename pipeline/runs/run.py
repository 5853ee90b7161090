"""One invocation of a run, from the plan to `results.duckdb`."""

import math
import tempfile
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path

import msgspec
import trio

from querymill.approval import Approve
from querymill.groups import plain_errors
from querymill.mill import Mill, Parts, open_mill
from querymill.notices import Notices, log
from querymill.runs import resume
from querymill.runs.feed import RowPump, approved
from querymill.runs.index import Index
from querymill.runs.plan import Plan, Spool, complete, survey
from querymill.runs.recorder import Recorder
from querymill.runs.similar import open_similar
from querymill.runs.summary import Summary, Tally
from querymill.setup import Setup
from querymill.sinks import database
from querymill.sinks.folder import Folder, open_folder, write_error
from querymill.sinks.journal import Journal
from querymill.sinks.parts import convert_all
from querymill.sources import RowSource
from querymill.stages.errors import ConfigError, InputError, QuerymillError, StorageError
from querymill.stages.fetch.fetcher import NO_PROVIDER
from querymill.stages.limit.budget import Budget
from querymill.stages.pages.backlog import Backlog
from querymill.stages.records import Query
from querymill.state import open_cache

PROGRESS_EVERY_S = 0.25
COUNT_STREAM_FOR_S = 5  # once nothing more can be sent, a stream is read on for so long, to count its rows


class Watcher:
    """Whoever follows a run. This one only logs."""

    def inform(self, message: str) -> None:
        log.info("%s", message)

    def warn(self, message: str) -> None:
        log.warning("%s", message)

    def confirm(self, plan: Plan) -> bool:
        return True

    def progress(self, tally: Tally) -> None:
        pass


@dataclass
class Run:
    setup: Setup
    source: RowSource
    out: Path
    watcher: Watcher
    retry_failed: bool = False
    dry_run: bool = False
    approve: Approve | None = None
    variant: str = ""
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
        setup, config = self.setup, self.setup.config
        if not self.dry_run:
            setup.require_keys()
        with ExitStack() as stack:
            path = self.out
            if self.dry_run and not (path / "querymill.json").exists():
                path = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            folder = stack.enter_context(open_folder(path))
            options = resume.search_options(setup)
            resume.check_options(folder, options)
            cache = stack.enter_context(open_cache(setup, self._notify))
            index = Index(
                folder.scratch / "index",
                setup.options,
                setup.priority,
                retry_failed=self.retry_failed,
                variant=self.variant,
            )
            stack.enter_context(closing(index)).load(path)
            budget = Budget(config.budget, resume.spent_usd(folder), requests_left=self.max_requests)
            backlog = None
            if config.pages.top:
                backlog = stack.enter_context(closing(Backlog(folder.scratch / "backlog")))
                backlog.add(resume.unread_hits(folder, config.pages.top, self.retry_failed))

            # Failed rows must all be known before they are replaced, so then even a stream is read first.
            streaming = self.source.streaming and not (self.dry_run or self.retry_failed)
            plan, spool = Plan([each.name for each in setup.chain], streaming), Spool(folder.scratch)
            if not streaming:
                survey(plan, self.source, setup, index, cache, spool, self._check_interrupt)
                self._tally.rows_to_do = plan.rows - plan.rows_done
            complete(plan, setup, backlog.waiting if backlog else 0, budget.spent_usd)
            if plan.distinct and not setup.chain:
                raise ConfigError(f"{NO_PROVIDER.message} Nothing was sent.")
            self.watcher.inform(self.source.description)
            for warning in (*self.source.warnings, *plan.warnings, *(e.missing_key for e in setup.endpoints)):
                if warning:
                    self._notify(warning)
            if self.dry_run or not self.watcher.confirm(plan):
                return plan

            find_similar = stack.enter_context(open_similar(setup, folder.scratch, path))
            folder.describe({"options": folder.manifest.get("options", {}) | options})
            if self.retry_failed:
                folder.forget(resume.failures_to_replace(folder, spool.windows(4096), config.pages.top))
            started, run_id = datetime.now(UTC), uuid.uuid4().hex[:12]
            row = {"run_id": run_id, "started_at": started, "version": version("querymill")}
            folder.record_run(row := row | {"settings": setup.without_secrets()})
            self.sending = True
            with closing(folder.open_journal(run_id)) as journal:
                sink = Recorder(journal, index, self._tally, self._notify)
                parts = Parts(
                    sink,
                    budget,
                    cache,
                    sink,
                    find_similar,
                    backlog,
                    self.approve,
                    scope=folder.manifest["id"],
                )
                try:
                    trio.run(self._pipeline, parts, folder, journal, index, None if streaming else spool)
                except (OSError, StorageError) as error:
                    if not self._token:
                        raise
                    self._trouble(error if isinstance(error, StorageError) else write_error(path, error))
            if journal.trouble:
                self._trouble(write_error(path, journal.trouble))
            index.close()
            (folder.scratch / "index").unlink()
            return self._finish(folder, row, started, backlog)

    async def _pipeline(
        self, parts: Parts, folder: Folder, journal: Journal, index: Index, spool: Spool | None
    ) -> None:
        feeding = trio.CancelScope()

        def stop() -> None:
            feeding.cancel()
            mill.stop()

        async with open_mill(self.setup, parts) as mill:
            self._token, self._stop = trio.lowlevel.current_trio_token(), stop
            journal.on_trouble = partial(self._token.run_sync_soon, stop)
            if self.interrupted:
                stop()
            to_mill, source = trio.open_memory_channel[list[Query]](1)
            with plain_errors():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(folder.keep, journal)
                    nursery.start_soon(self._watch, mill, parts, None if spool else feeding)
                    nursery.start_soon(self._feed, to_mill, feeding, index, spool)
                    await mill.flow(source)
                    nursery.cancel_scope.cancel()

    async def _feed(
        self,
        outbox: trio.MemorySendChannel[list[Query]],
        scope: trio.CancelScope,
        index: Index,
        spool: Spool | None,
    ) -> None:
        tally = self._tally
        with outbox, scope:
            if spool:
                for window in spool.windows(self.setup.config.window_size):
                    await outbox.send(await approved(window, self.approve))
                return
            with closing(RowPump(self.source)) as pump:
                try:
                    async for rows in pump:
                        if queries := index.identify(rows):
                            tally.rows_read += len(queries)
                            await outbox.send(await approved(queries, self.approve))
                except InputError as error:
                    if not tally.rows_read:
                        raise
                    self._trouble(error)
            tally.rows_to_do = tally.rows_read
            for warning in self.source.warnings:
                self._notify(warning)

    async def _watch(self, mill: Mill, parts: Parts, stream: trio.CancelScope | None) -> None:
        while True:
            self._tally.pages_to_do = parts.backlog.added if parts.backlog else 0
            self.watcher.progress(self._tally)
            if stream and self._tally.pending_reasons and mill.fetcher.exhausted:
                stream.deadline = min(stream.deadline, trio.current_time() + COUNT_STREAM_FOR_S)
            await trio.sleep(PROGRESS_EVERY_S)

    def _finish(
        self, folder: Folder, row: dict[str, object], started: datetime, backlog: Backlog | None
    ) -> Summary:
        tally = self._tally
        self.watcher.progress(tally)
        try:
            convert_all(folder.path)
        except OSError as error:
            self._trouble(write_error(folder.path, error))
        if tally.rows_to_do is None and not self.interrupted:
            self._troubles.append("The rest of the input was not read.")
        summary = Summary(
            queries_pending=(tally.rows_to_do or tally.rows_read) - tally.rows_done,
            pages_pending=resume.count_unread(folder, self.setup.config.pages.top) if backlog else 0,
            pending_reasons=[*self._troubles, *(reason for reason, _ in tally.pending_reasons.most_common())],
            interrupted=self.interrupted,
            stopped=bool(self._troubles),
            simulated=any(each.simulated for each in self.setup.chain),
            duration_s=round((datetime.now(UTC) - started).total_seconds(), 3),
        )
        summary.count(folder.path)
        try:
            folder.record_run(
                row | {"ended_at": datetime.now(UTC), "summary": msgspec.json.encode(summary).decode()}
            )
            database.build(folder.path)
        except OSError as error:
            self._trouble(write_error(folder.path, error))
            summary.stop(self._troubles)
        return summary

    def _check_interrupt(self) -> None:
        if self.interrupted:
            raise KeyboardInterrupt

    def _trouble(self, error: QuerymillError) -> None:
        if str(error) not in self._troubles:
            self._troubles.append(str(error))
            self._notify(str(error))
