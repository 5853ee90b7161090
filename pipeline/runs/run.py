"""One invocation of a run, step by step: open the folder, plan, send, and sum up."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import httpx
import trio

from querymill.config.settings import Settings
from querymill.config.state import open_cache
from querymill.mill import Mill, open_mill
from querymill.runs import resume
from querymill.runs.feed import RowPump, approved
from querymill.runs.inputs import Inputs
from querymill.runs.job import check_fresh, job_of, keep_job
from querymill.runs.memory import FailSafe, open_similar
from querymill.runs.paid import drop_used_pages
from querymill.runs.plan import Plan, Planner, Rows
from querymill.runs.progress import Tally, Watcher
from querymill.runs.repair import repair
from querymill.runs.resume import FolderState
from querymill.runs.session import Session, StopSignal, offload_for
from querymill.runs.summary import Summary
from querymill.sinks.folder.writer import open_folder, view_folder
from querymill.stages.approval import Approve
from querymill.stages.cache.stage import Cache
from querymill.stages.dedup import FindSimilar
from querymill.stages.errors import InputError, Notices
from querymill.stages.records import Query

COUNT_STREAM_FOR_S = 5  # once nothing more can be sent, a stream is read on for so long, to count its rows


@dataclass
class Run:
    settings: Settings
    source: Rows
    out: Path
    watcher: Watcher
    approve: Approve | None = None
    transport: httpx.AsyncBaseTransport | None = None
    clock: trio.abc.Clock | None = None  # one that may jump, so the folder is then written without threads
    interrupted: bool = field(default=False, init=False)
    sending: bool = field(default=False, init=False)
    stop: StopSignal = field(default_factory=StopSignal, init=False)

    def interrupt(self) -> None:
        """Let requests in flight land, then end. Safe from any thread or signal handler."""
        self.interrupted = True
        self.stop.set()

    def execute(self) -> Plan | Summary:
        """Blocks. Returns the plan alone after a dry run, or if the watcher declines it."""
        dry_run, notify = self.settings.dry_run, Notices(self.watcher.warn)
        if not dry_run:
            self.settings.require_keys()
        offload = offload_for(self.clock)
        mend = partial(repair, notify=notify) if self.settings.repair else None
        with ExitStack() as stack:
            hold = stack.enter_context
            folder = hold((view_folder if dry_run else open_folder)(self.out, offload, mend))
            settings = resume.with_folder_settings(folder, self.settings)
            resume.check_options(folder, settings, self.out)
            state = hold(closing(FolderState(folder, settings)))
            cache = hold(open_cache(settings, notify, skip_empty=settings.retry_empty))
            inputs = Inputs(folder, state.scratch)

            path, piped = self.source.path, self.source.streaming
            job = job_of(self.settings, path, piped=piped, approved=bool(self.approve))
            planner = Planner(settings, state, inputs, cache, thorough=dry_run or self.watcher.asks)
            plan = planner.make(self.source, self._check_interrupt)
            self.watcher.inform(self.source.description)
            for warning in plan.warnings:
                notify(warning)
            if dry_run or not self.watcher.confirm(plan):
                return plan

            find_similar = hold(open_similar(settings, folder.scratch, folder.path))
            used_before = resume.providers_used(folder)
            resume.keep_options(folder, settings)
            keep_job(folder, job, path)
            state.forget_redone(planner.spool.windows(4096), planner.trial)
            self.sending = True
            session = Session(folder, settings, self.watcher, self.stop, _tally(plan, state), notify)
            sending = _Sending(self, settings, session, state, inputs, planner, cache, find_similar)
            session.send(sending.search, self.clock)
            summary = sending.summarise()
            summary.notes = list(_notes(settings, summary, used_before))
            if summary.exit_code < 4:
                job.finished = True
                with session.surviving_write_errors():
                    keep_job(folder, job, path)
            session.finish(summary)
            if summary.exit_code < 4:
                state.end_retry()
            done = summary.this_run
            if job.finished and not (done.searches or done.requests or summary.queries_pending):
                check_fresh(self.out, settings)
            return summary

    def _check_interrupt(self) -> None:
        if self.interrupted:
            raise KeyboardInterrupt


@dataclass(slots=True)
class _Sending:
    """A run from the moment that its plan is accepted."""

    run: Run
    settings: Settings
    session: Session
    state: FolderState
    inputs: Inputs
    planner: Planner
    cache: Cache | None
    find_similar: FindSimilar | None

    async def search(self) -> None:
        session, state = self.session, self.state
        with closing(state):  # on a full disk, this makes room for the last answers
            async with open_mill(
                self.settings,
                session,
                cache=self.cache,
                memory=FailSafe(state.answers, session.wind_down),
                find_similar=self.find_similar,
                backlog=state.backlog,
                approve=self.run.approve,
                transport=self.run.transport,
                tickets=state.tickets,
                earlier_pages=state.search_pages.of,
            ) as mill:
                for provider, query in state.canaries:
                    mill.fetcher.add_canary(provider, query)
                if session.tally.listed:  # only now is it sure that the run can start
                    self.inputs.commit(self.run.source.origin())
                await session.drive(mill, self._feed if session.tally.listed else partial(self._stream, mill))
            with session.surviving_write_errors():
                self.inputs.store_edits()

    async def _feed(self, send: Callable[[list[Query]], Awaitable[None]]) -> None:
        for window in self.planner.spool.windows(self.settings.config.window_size):
            await send(await approved(window, self.run.approve))

    async def _stream(self, mill: Mill, send: Callable[[list[Query]], Awaitable[None]]) -> None:
        """Search a list's rows as they arrive."""
        tally, ids = self.session.tally, self.state.ids

        async def end_once_hopeless() -> None:
            while not (tally.deferrals and mill.fetcher.exhausted):
                await trio.sleep(self.run.watcher.progress_every_s)
            nursery.cancel_scope.relative_deadline = COUNT_STREAM_FOR_S

        async with trio.open_nursery() as nursery:
            nursery.start_soon(end_once_hopeless)
            with closing(RowPump(self.run.source)) as pump:
                try:
                    async for rows in pump:
                        query_ids, states = ids.assign(rows)
                        self.inputs.add(rows, query_ids, states)
                        if queries := ids.to_do(rows, query_ids, states):
                            tally.rows_read += len(queries)
                            await send(await approved(queries, self.run.approve))
                except InputError as error:
                    if not tally.rows_read:
                        raise
                    self.session.report(error)
            tally.rows_to_do = tally.rows_read
            for warning in self.run.source.warnings:
                self.session.notify(warning)
            nursery.cancel_scope.cancel()

    def summarise(self) -> Summary:
        session, state, tally = self.session, self.state, self.session.tally
        if not tally.listed:
            with session.surviving_write_errors():
                whole = tally.rows_to_do is not None and not session.troubles
                self.inputs.commit(self.run.source.origin(), whole=whole)
        if tally.rows_to_do is None and not self.run.interrupted:
            session.troubles.append("The rest of the input was not read.")
        if not session.troubles:
            with session.surviving_write_errors():
                drop_used_pages(session.folder.path)
        summary = session.summary(interrupted=self.run.interrupted)
        summary.queries_pending = tally.rows_left + tally.beyond_limit
        summary.queries_beyond_limit = tally.beyond_limit
        summary.listed = self.inputs.recorded
        summary.pages_pending = state.count_unread(self.planner.trial)
        summary.count(session.folder.path, all_listed=not state.ids.unmet)
        return summary


def _tally(plan: Plan, state: FolderState) -> Tally:
    if plan.streaming:
        return Tally()
    to_do = plan.rows - plan.rows_done - plan.beyond_limit
    return Tally(to_do, beyond_limit=plan.beyond_limit, listed=True, all_listed=not state.ids.unmet)


def _notes(settings: Settings, summary: Summary, used_before: set[str]) -> Iterator[str]:
    """What the counts do not show, such as a flag that had no effect on some searches."""
    chain, done = [each.name for each in settings.chain], summary.this_run
    if settings.config.keep_raw and done.cache_hits:
        yield (
            f"--keep-raw kept no reply for the {done.cache_hits:,} searches that came from the cache. "
            "To have them, run into a new folder with --no-cache."
        )
    if 0 < (empty := summary.queries_empty) == summary.queries_succeeded:
        which = f"All {empty:,} answered searches" if empty > 1 else "The one answered search"
        yield (
            f"{which} came back empty. If that is a surprise, "
            "check the provider's settings and the filters, then run again with --retry-empty."
        )
    others = sorted(used_before.intersection(summary.answered_by).difference(chain))
    new = [name for name in chain if name not in used_before]
    if chain and used_before and (others or (new and not done.searches)):
        earlier = ", ".join(others or sorted(used_before))
        yield (
            f"Searches answered by {earlier} were kept, and not sent to {', '.join(new or chain)}. "
            "To search them there, give -o a new folder."
        )
