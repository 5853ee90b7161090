"""`querymill.run`, `arun`, `resume` and `ask`: the calls that spend money into a folder.

The run has a thread of its own, so that it can be called inside any event loop. It does not read the list
itself: `run` reads it on the caller's thread, and `arun` on a spare one, or on the caller's loop if it is
async. So a list that hangs cannot hold up a stop.
"""

import os
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

import duckdb

from querymill.api.bridge import approve_on, explaining_threads
from querymill.api.loops import Loop, in_thread, running_loop, settling
from querymill.config.file import ConfigSource
from querymill.config.settings import KEYWORDS, Age, Dollars, Settings, check_keywords, without_defaults
from querymill.runs import job
from querymill.runs.ask import Ask, AskPlan, AskSummary
from querymill.runs.plan import Plan
from querymill.runs.progress import Watcher
from querymill.runs.questions import Fields
from querymill.runs.run import Run
from querymill.runs.status import status
from querymill.runs.summary import Summary
from querymill.sinks.folder.database import connect
from querymill.sources import RowSource, open_source
from querymill.sources.templates import Templates
from querymill.stages.approval import Approve
from querymill.stages.batch import WINDOW_SIZE
from querymill.stages.errors import UsageError, log
from querymill.stages.records import Row

T = TypeVar("T")

_SLICE_S = 0.01  # the longest that rows are held back to be handed over together


class RunResult(NamedTuple):
    summary: Summary
    db: duckdb.DuckDBPyConnection


def run(
    queries: object,
    out: str | os.PathLike[str] | None = None,
    *,
    providers: str | Sequence[str] | None = None,
    config: ConfigSource = None,
    templates: Templates | None = None,
    pages: int | None = None,
    budget: Dollars | None = None,
    limit: int | None = None,
    dry_run: bool = False,
    cache: bool = True,
    max_age: Age | None = None,
    snapshot: bool = False,
    retry_failed: bool = False,
    retry_empty: bool = False,
    repair: bool = False,
    approve: Approve | None = None,
    **options: Any,
) -> RunResult | Any:  # `Any` stands for a dry run's `Plan`, which other callers should not have to rule out
    """Search for every query, write the run folder `out`, and return its summary and a DuckDB connection.

    `queries` is a path, an iterable of strings or mappings, or an Arrow, pandas or polars table. `options`
    are the command's other flags: search options such as `num_results` and `country`, and those that say how
    the list is read, such as `columns` and `each`. The same call resumes. Failed and pending searches are
    counted in the summary and raise nothing. The work runs on a thread of its own, so this may be called
    from Jupyter or inside any event loop.

    With `dry_run` nothing is sent or written, and the `Plan` is returned.
    """
    options |= {"providers": providers, "templates": templates, "pages": pages, "budget": budget}
    options |= {"limit": limit, "dry_run": dry_run, "cache": cache, "max_age": max_age, "snapshot": snapshot}
    options |= {"retry_failed": retry_failed, "retry_empty": retry_empty, "repair": repair}
    return _invocation(queries, out, config, approve, options).block()


async def arun(
    queries: object,
    out: str | os.PathLike[str] | None = None,
    *,
    providers: str | Sequence[str] | None = None,
    config: ConfigSource = None,
    templates: Templates | None = None,
    pages: int | None = None,
    budget: Dollars | None = None,
    limit: int | None = None,
    dry_run: bool = False,
    cache: bool = True,
    max_age: Age | None = None,
    snapshot: bool = False,
    retry_failed: bool = False,
    retry_empty: bool = False,
    repair: bool = False,
    approve: Approve | None = None,
    **options: Any,
) -> RunResult | Any:
    """`run`, to be awaited under asyncio or trio. `queries` may also be an async iterable.

    When cancelled, it first lets the requests in flight land in the folder. The same call resumes.
    """
    options |= {"providers": providers, "templates": templates, "pages": pages, "budget": budget}
    options |= {"limit": limit, "dry_run": dry_run, "cache": cache, "max_age": max_age, "snapshot": snapshot}
    options |= {"retry_failed": retry_failed, "retry_empty": retry_empty, "repair": repair}
    return await _invocation(queries, out, config, approve, options).wait()


def resume(
    out: str | os.PathLike[str],
    *,
    queries: object = None,
    providers: str | Sequence[str] | None = None,
    config: ConfigSource = None,
    budget: Dollars | None = None,
    dry_run: bool = False,
    retry_failed: bool = False,
    retry_empty: bool = False,
    repair: bool = False,
    approve: Approve | None = None,
) -> RunResult | Any:
    """Finish the run in the folder `out`, which remembers its list, options, providers and budget.

    `queries` is needed if the list was no file, or has moved or changed. The result is that of `run`.
    An unfinished `ask` is finished too, and the summary is then the folder's `Status`, with its `answers`.
    """
    retries = {"retry_failed": retry_failed, "retry_empty": retry_empty, "repair": repair}
    keywords = without_defaults({"providers": providers, "budget": budget, "dry_run": dry_run, **retries})
    folder = job.run_folder(Path(out))
    asks = job.asks_to_resume(folder, config, keywords, log.warning)
    if not job.only_asks_are_left(folder, queries, keywords):
        settings, queries = job.settings_for_resume(
            folder, queries, config, keywords, approved=bool(approve), warn=log.warning
        )
        result = _Invocation(settings, queries, folder, approve).block()
        if not asks or isinstance(result, Plan) or result.summary.exit_code >= 4:
            return result
        result.db.close()
    for settings, fields in asks:
        if isinstance(asked := _ask(settings, fields, folder), AskPlan):
            return asked
        if asked.exit_code >= 4:
            break
    return RunResult(status(folder), connect(folder))


def ask(
    out: str | os.PathLike[str],
    fields: Fields = None,
    *,
    model: str | None = None,
    config: ConfigSource = None,
    budget: Dollars | None = None,
    limit: int | None = None,
    dry_run: bool = False,
    cache: bool = True,
    max_age: Age | None = None,
    retry_failed: bool = False,
    keep_raw: bool | None = None,
) -> AskSummary | Any:
    """Fill columns from what the folder `out` holds for each row, into its table `answers`.

    `fields` are texts such as "founded:integer=When was {Company} founded?", or a mapping from the part
    before the equals sign to the question. With none, each row's query is answered; with no `model`, by
    quotation. With `dry_run` nothing is sent, and the plan is returned.
    """
    keywords = {"budget": budget, "limit": limit, "dry_run": dry_run, "cache": cache, "max_age": max_age}
    keywords |= {"retry_failed": retry_failed, "keep_raw": keep_raw}
    folder = job.run_folder(Path(out))
    return _ask(job.settings_for_ask(folder, config, model, keywords), fields, folder)


def _ask(settings: Settings, fields: Fields, folder: Path) -> AskPlan | AskSummary:
    asking = Ask(settings, fields, folder, Watcher())
    running = in_thread("ask", asking.execute)
    try:
        return running.result()
    finally:
        asking.interrupt()  # after Ctrl-C
        wait([running])


def _invocation(
    queries: object,
    out: str | os.PathLike[str] | None,
    config: ConfigSource,
    approve: Approve | None,
    keywords: dict[str, Any],
) -> "_Invocation":
    if out is None:
        raise UsageError(
            'A run needs a folder to write to, as in querymill.run(queries, "out"). Nothing was sent.'
        )
    check_keywords("run", keywords, KEYWORDS)
    settings, folder = job.settings_for_run(Path(out), config, keywords)
    return _Invocation(settings, queries, folder, approve)


class _Invocation:
    """A run on a thread of its own, which asks another thread to read its list."""

    def __init__(self, settings: Settings, queries: object, out: Path, approve: Approve | None) -> None:
        self._settings, self._queries, self._out, self._approve = settings, queries, out, approve
        self._run: Run | None = None
        self._stopped = False
        self._asked = Future[Any]()  # the latest thing that the run has waited for from the list
        self._reads = SimpleQueue[tuple[Callable[[], object], Future[Any]] | None]()

    def block(self) -> RunResult | Plan:
        running = self._start(relayed=True)
        try:
            self._serve_reads()
            return running.result()
        finally:
            self._stop()  # after Ctrl-C
            wait([running])

    async def wait(self) -> RunResult | Plan:
        caller = running_loop()
        self._approve = approve_on(caller, self._approve)
        if isinstance(self._queries, AsyncIterable):
            self._queries = self._items(aiter(self._queries), caller)
            running = self._start(relayed=False)
        else:
            running = self._start(relayed=True)
            in_thread("list", partial(copy_context().run, self._serve_reads))
        try:
            await caller.wait(running)
            with explaining_threads():
                return running.result()
        finally:
            self._stop()  # after a cancellation
            await caller.wait_out(running)

    def _start(self, *, relayed: bool) -> Future[RunResult | Plan]:
        running = in_thread("run", partial(self._execute, relayed))
        running.add_done_callback(lambda _: self._reads.put(None))
        return running

    def _execute(self, relayed: bool) -> RunResult | Plan:
        opening = partial(open_source, self._queries, **self._settings.reading)
        with self._relay(opening) if relayed else opening() as source:
            rows = self._rows(iter(source)) if relayed and not source.streaming else iter(source)
            self._run = run = Run(self._settings, _Relayed(source, rows), self._out, Watcher(), self._approve)
            if self._stopped:
                run.interrupt()
            ending = run.execute()
        if isinstance(ending, Plan):
            return ending
        for note in ending.notes:
            run.watcher.warn(note)
        return RunResult(ending, connect(run.out))

    def _stop(self) -> None:
        self._stopped = True
        self._asked.cancel()
        if self._run:
            self._run.interrupt()

    def _result_of(self, future: Future[T]) -> T:
        """Wait for something from the list, unless the run is stopped first."""
        self._asked = future
        if self._stopped:
            future.cancel()
        return future.result()

    def _relay(self, read: Callable[[], T]) -> T:
        """Have the thread that reads the list do this."""
        self._reads.put((read, future := Future[T]()))
        return self._result_of(future)

    def _rows(self, rows: Iterator[Row]) -> Iterator[Row]:
        def read_some() -> list[Row]:
            until, some = time.monotonic() + _SLICE_S, []
            for row in islice(rows, WINDOW_SIZE):
                some.append(row)
                if time.monotonic() > until:
                    break
            return some

        while some := self._relay(read_some):
            yield from some

    def _serve_reads(self) -> None:
        for read, future in iter(self._reads.get, None):
            with settling(future):
                future.set_result(read())

    def _items(self, items: AsyncIterator[object], caller: Loop) -> Iterator[object]:
        end = object()
        while (item := self._result_of(caller.start(lambda: anext(items, end)))) is not end:
            yield item


@dataclass
class _Relayed:
    """A source whose rows come by another way."""

    source: RowSource
    rows: Iterator[Row]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.source, name)

    def __iter__(self) -> Iterator[Row]:
        return self.rows
