"""`querymill.run` and `querymill.arun`."""

import os
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from concurrent.futures import Future, wait
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

import duckdb

from querymill.api.bridge import approve_on
from querymill.api.lists import Submit, in_slices, is_thread_bound, submit_to
from querymill.api.loops import Loop, in_thread, running_loop, settling
from querymill.config.file import ConfigSource
from querymill.config.settings import KEYWORDS, check_keywords, make_settings
from querymill.runs.plan import Plan
from querymill.runs.run import Run
from querymill.runs.summary import Summary
from querymill.runs.watcher import Watcher
from querymill.sinks.folder.database import connect
from querymill.sources import RowSource, open_source
from querymill.stages.approval import Approve
from querymill.stages.errors import UsageError
from querymill.stages.records import Row

T = TypeVar("T")


class RunResult(NamedTuple):
    summary: Summary
    db: duckdb.DuckDBPyConnection


def run(
    queries: object,
    out: str | os.PathLike[str] | None = None,
    *,
    config: ConfigSource = None,
    approve: Approve | None = None,
    **keywords: Any,
) -> RunResult | Any:  # `Any` stands for a dry run's `Plan`, which other callers should not have to rule out
    """Search for every query, write the run folder `out`, and return its summary and a DuckDB connection.

    `queries` is a path, an iterable of strings or mappings, or an Arrow, pandas or polars table. The
    keywords are the command's flags, such as `providers`, `budget`, `templates` and `num_results`. The same
    call resumes. Failed and pending searches are counted in the summary and raise nothing. The work runs on
    a thread of its own, so this may be called from Jupyter or inside any event loop.

    With `dry_run` nothing is sent or written, and the `Plan` is returned.
    """
    return _Invocation(queries, out, config, approve, keywords).block()


async def arun(
    queries: object,
    out: str | os.PathLike[str] | None = None,
    *,
    config: ConfigSource = None,
    approve: Approve | None = None,
    **keywords: Any,
) -> RunResult | Any:
    """`run`, to be awaited under asyncio or trio. `queries` may also be an async iterable.

    When cancelled, it first lets the requests in flight land in the folder. The same call resumes.
    """
    return await _Invocation(queries, out, config, approve, keywords).wait()


class _Invocation:
    """A run on a thread of its own, which asks another thread to read its list."""

    def __init__(
        self,
        queries: object,
        out: str | os.PathLike[str] | None,
        config: ConfigSource,
        approve: Approve | None,
        keywords: dict[str, Any],
    ) -> None:
        if out is None:
            raise UsageError(
                'A run needs a folder to write to, as in querymill.run(queries, "out"). Nothing was sent.'
            )
        check_keywords("run", keywords, KEYWORDS)
        self._settings = make_settings(config, **keywords)
        self._queries, self._out, self._approve = queries, Path(out), approve
        self._run: Run | None = None
        self._stopped = False
        self._asked = Future[Any]()  # the latest thing that the run has waited for from the list
        self._reads = SimpleQueue[tuple[Callable[[], object], Future[Any]] | None]()

    def block(self) -> RunResult | Plan:
        running = self._start(self._submit)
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
            running = self._start(None)
        elif is_thread_bound(self._queries):
            running = self._start(submit_to(caller))
        else:
            running = self._start(self._submit)
            in_thread("list", partial(copy_context().run, self._serve_reads))
        try:
            await caller.wait(running)
            return running.result()
        finally:
            self._stop()  # after a cancellation
            await caller.wait_out(running)

    def _start(self, submit: Submit | None) -> Future[RunResult | Plan]:
        running = in_thread("run", partial(self._execute, submit))
        running.add_done_callback(lambda _: self._reads.put(None))
        return running

    def _execute(self, submit: Submit | None) -> RunResult | Plan:
        opening = partial(open_source, self._queries, **self._settings.reading)
        with self._ask(submit(opening)).result() if submit else opening() as source:
            rows = iter(source)
            if submit and not source.streaming:
                rows = in_slices(rows, lambda read: self._ask(submit(read)))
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

    def _ask(self, future: Future[T]) -> Future[T]:
        """Note what the run waits for, so that a list which keeps it waiting cannot hold up a stop."""
        self._asked = future
        if self._stopped:
            future.cancel()
        return future

    def _submit(self, read: Callable[[], T]) -> Future[T]:
        self._reads.put((read, future := Future[T]()))
        return future

    def _serve_reads(self) -> None:
        for read, future in iter(self._reads.get, None):
            with settling(future):
                future.set_result(read())

    def _items(self, items: AsyncIterator[object], caller: Loop) -> Iterator[object]:
        end = object()
        while (item := self._ask(caller.start(lambda: anext(items, end))).result()) is not end:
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
