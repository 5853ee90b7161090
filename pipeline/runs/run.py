"""One invocation of a run, step by step: open the folder, plan, send, and sum up."""

import sqlite3
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import httpx
import msgspec
import trio

from querymill.config.settings import Settings
from querymill.config.state import open_cache
from querymill.mill import Wiring
from querymill.runs import resume
from querymill.runs.answers import FolderAnswers
from querymill.runs.dispatch import Brake, Dispatch
from querymill.runs.ids import RowIds
from querymill.runs.inputs import Inputs
from querymill.runs.known_pages import KnownPages
from querymill.runs.plan import Plan, Planner, Rows
from querymill.runs.progress import Bulletin
from querymill.runs.recorder import Recorder
from querymill.runs.repair import repair
from querymill.runs.similar import open_similar
from querymill.runs.spool import Spool
from querymill.runs.summary import Summary
from querymill.runs.tickets import open_tickets
from querymill.runs.watcher import Watcher
from querymill.runs.workspace import Workspace
from querymill.sinks.folder import database
from querymill.sinks.folder.parts import convert_all
from querymill.sinks.folder.schema import RunRow
from querymill.sinks.folder.writer import open_folder, view_folder
from querymill.stages.approval import Approve
from querymill.stages.dedup import FindSimilar
from querymill.stages.errors import QuerymillError, StorageError, write_error
from querymill.stages.fetch.providers.queues import QueuedProvider
from querymill.stages.limit.budget import Budget
from querymill.stages.notices import Notices
from querymill.stages.pages.backlog import Backlog


@dataclass
class Run:
    settings: Settings
    source: Rows
    out: Path
    watcher: Watcher
    approve: Approve | None = None
    transport: httpx.AsyncBaseTransport | None = None
    clock: trio.abc.Clock | None = None  # one that may jump, so the folder is then written without threads

    def __post_init__(self) -> None:
        self.interrupted = False
        self.sending = False
        self._brake = Brake()
        self._troubles: list[str] = []
        self._notify = Notices(self.watcher.warn)

    def interrupt(self) -> None:
        """Let requests in flight land, then end. Safe from any thread or signal handler."""
        self.interrupted = True
        self._brake.pull()

    def execute(self) -> Plan | Summary:
        """Blocks. Returns the plan alone after a dry run, or if the watcher declines it."""
        with self.planned() as plan:
            return plan if self.settings.dry_run or not self.watcher.confirm(plan) else self.send()

    @contextmanager
    def planned(self) -> Iterator[Plan]:
        """Hold the folder for the block. Unless the list is a stream, it is read here, on this thread."""
        if not self.settings.dry_run:
            self.settings.require_keys()
        with ExitStack() as stack:
            self._work = self._open(stack)
            thorough = self.settings.dry_run or self.watcher.asks
            planner = Planner(
                self.settings, self._work, thorough, self.settings.limit, self.settings.retry_failed
            )
            plan = planner.make(self.source, self._check_interrupt)
            self.watcher.inform(self.source.description)
            for warning in (*self.source.warnings, *plan.warnings):
                self._notify(warning)
            yield plan

    def send(self) -> Summary:
        """Carry the plan out, inside `planned` and on any thread. Blocks."""
        work, run_id = self._work, uuid.uuid4().hex[:12]
        folder, used_before = work.folder, resume.providers_used(work.folder)
        with open_similar(self.settings, folder.scratch, folder.path) as find_similar:
            resume.keep_options(folder, self.settings)
            if self.source.path:
                resume.keep_place(folder, self.source.path)
            if self.settings.retry_failed or self.settings.retry_empty:
                resume.forget_redone(
                    work, self.settings.config.pages.top, retry_failed=self.settings.retry_failed
                )
            started, used = time.time(), self.settings.without_secrets()
            row = RunRow(run_id, started, version=version("querymill"), settings=used)
            folder.record_run(row)
            try:
                self._dispatch(run_id, find_similar)
            except QuerymillError:  # it could not start, and must not cost the folder its database
                with suppress(OSError, StorageError):
                    convert_all(folder.path)
                    database.build(folder.path)
                raise
        self.watcher.progress(self._work.tally)
        with self._surviving_write_errors():
            convert_all(folder.path)
            if not work.spool:
                work.inputs.commit(whole=work.tally.rows_to_do is not None and not self._troubles)
        summary = self._summarise(started)
        summary.notes = list(self._notes(summary, used_before))
        with self._surviving_write_errors():
            row.ended_at, row.summary = time.time(), msgspec.json.encode(summary).decode()
            folder.record_run(row)
            database.build(folder.path)
        summary.stop(self._troubles)
        return summary

    def _open(self, stack: ExitStack) -> Workspace:
        settings, config, hold = self.settings, self.settings.config, stack.enter_context
        offload = _at_once if self.clock else trio.to_thread.run_sync
        mend = partial(repair, notify=self._notify) if self.settings.repair else None
        folder = hold((view_folder if self.settings.dry_run else open_folder)(self.out, offload, mend))
        resume.check_options(folder, settings, self.out)
        ids = RowIds(
            folder.scratch / "ids",
            settings.options,
            settings.priority,
            retry_failed=self.settings.retry_failed,
            retry_empty=self.settings.retry_empty,
        )
        # Even a stream is read first if rows are to be replaced, or left for later.
        streaming = self.source.streaming and not (
            self.settings.dry_run
            or self.settings.retry_failed
            or self.settings.retry_empty
            or self.settings.limit
        )
        work = Workspace(
            folder,
            hold(ids),
            hold(FolderAnswers(folder, keeps_all=config.similar.enabled)),
            hold(KnownPages(folder)),
            hold(closing(Backlog(folder.scratch / "backlog"))),
            None if streaming else Spool(folder.scratch),
            hold(open_cache(settings, self._notify, skip_empty=self.settings.retry_empty)),
            Budget(config.budget, resume.spent_usd(folder)),
            Inputs(folder),
        )
        resume.load(work, retry_empty=self.settings.retry_empty)
        if any(isinstance(each.provider, QueuedProvider) for each in settings.chain):  # in either mode
            work.tickets = open_tickets(folder.path)
        return work

    def _dispatch(self, run_id: str, find_similar: FindSimilar | None) -> None:
        work, self.sending = self._work, True
        journal = work.folder.open_journal(run_id, self._brake.pull)
        sink = Recorder(journal, work, self._notify)
        wiring = Wiring(
            sink,
            work.budget,
            cache=work.cache,
            memory=sink,
            find_similar=find_similar,
            backlog=work.backlog,
            approve=self.approve,
            transport=self.transport,
            known_good=resume.known_good(
                work.folder, self.settings.options, [e.name for e in self.settings.chain]
            ),
            tickets=work.tickets,
            scope=work.folder.manifest["id"],
        )
        bulletin = Bulletin(self.out, run_id, listed=bool(work.spool), simulated=self._simulated)
        dispatch = Dispatch(
            self.settings, self.source, work, wiring, journal, self.watcher, self._trouble, bulletin
        )
        try:
            trio.run(dispatch.run, self._brake, clock=self.clock)
        except (OSError, sqlite3.Error, StorageError) as error:
            if not self._brake.connected:  # nothing has been sent
                raise
            self._trouble(error if isinstance(error, StorageError) else write_error(self.out, error))
        finally:
            work.drop_scratch()  # on a full disk, this makes room for the last answers
            if journal.trouble:
                self._trouble(write_error(self.out, journal.trouble))
            try:
                journal.close()
            except OSError:
                self._trouble(
                    StorageError("The last answers could not be written, so their rows are pending.")
                )

    def _summarise(self, started: float) -> Summary:
        tally, folder, top = self._work.tally, self._work.folder, self.settings.config.pages.top
        if tally.rows_to_do is None and not self.interrupted:
            self._troubles.append("The rest of the input was not read.")
        summary = Summary(
            queries_pending=(tally.rows_to_do or tally.rows_read) - tally.rows_done + tally.beyond_limit,
            queries_beyond_limit=tally.beyond_limit,
            listed=self._work.inputs.recorded,
            pages_pending=resume.count_unread(self._work, top) if top else 0,
            pending_reasons=[reason for reason, _ in tally.pending_reasons.most_common()],
            interrupted=self.interrupted,
            simulated=self._simulated,
            duration_s=round(time.time() - started, 3),
        )
        summary.count(folder.path, all_listed=not self._work.ids.unmet)
        summary.stop(self._troubles)
        return summary

    def _notes(self, summary: Summary, used_before: set[str]) -> Iterator[str]:
        """What was asked for and had no effect on some rows."""
        tally, chain = self._work.tally, [each.name for each in self.settings.chain]
        if self.settings.config.keep_raw and tally.cached:
            yield (
                f"--keep-raw kept no reply for the {tally.cached:,} rows that came from the cache. "
                "To have them, run into a new folder with --no-cache."
            )
        others = sorted(used_before.intersection(summary.answered_by).difference(chain))
        new = [name for name in chain if name not in used_before]
        if chain and used_before and (others or (new and not tally.rows_done)):
            earlier = ", ".join(others or sorted(used_before))
            yield (
                f"Rows answered by {earlier} were kept, and not sent to {', '.join(new or chain)}. "
                "To search them there, give -o a new folder."
            )

    @property
    def _simulated(self) -> bool:
        return any(each.simulated for each in self.settings.chain)

    def _check_interrupt(self) -> None:
        if self.interrupted:
            raise KeyboardInterrupt

    @contextmanager
    def _surviving_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._trouble(write_error(self.out, error))

    def _trouble(self, error: QuerymillError) -> None:
        if str(error) not in self._troubles:
            self._troubles.append(str(error))
            self._notify(str(error))


async def _at_once(work: Callable[[], Any]) -> Any:
    await trio.lowlevel.checkpoint()
    return work()
