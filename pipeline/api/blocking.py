"""`querymill.run`."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, Unpack

import duckdb

from querymill.api.arguments import ListOptions, setup_for, split
from querymill.config.file import ConfigSource
from querymill.runs.run import Run, Watcher
from querymill.runs.summary import Summary
from querymill.sinks.folder.database import connect
from querymill.sources import open_source
from querymill.stages.approval import Approve


class RunResult(NamedTuple):
    summary: Summary
    db: duckdb.DuckDBPyConnection


def run(
    queries: object,
    out: str | os.PathLike[str],
    *,
    providers: str | Sequence[str] | None = None,
    config: ConfigSource = None,
    pages: int | None = None,
    budget: float | None = None,
    retry_failed: bool = False,
    cache: bool = True,
    approve: Approve | None = None,
    **options: Unpack[ListOptions],
) -> RunResult:
    """Search for every query, write the run folder `out`, and return its summary and a DuckDB connection.

    `queries` is a path, an iterable of strings or mappings, or an Arrow, pandas or polars table. The same
    call resumes. Failed and pending rows are counted in the summary and raise nothing. The work runs on a
    thread of its own, so this may be called from Jupyter or inside any event loop.
    """
    reading, searching = split(options)
    setup = setup_for(providers, config, budget, cache, searching, pages)
    with open_source(queries, **reading) as source, ThreadPoolExecutor(1) as thread:
        job = Run(setup, source, Path(out), Watcher(), retry_failed, approve=approve)
        running = thread.submit(job.execute)
        try:
            summary = running.result()
        except BaseException:
            job.interrupt()  # after Ctrl-C, leaving the block waits for the requests in flight
            raise
    assert isinstance(summary, Summary)
    return RunResult(summary, connect(Path(out)))
