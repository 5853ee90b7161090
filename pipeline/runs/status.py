"""How a run folder stands, asked from outside the run."""

import os
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import duckdb
import msgspec

from querymill.runs.answer_table import count_answers
from querymill.runs.paid import count_begun
from querymill.runs.progress import RATE_OVER_S, LiveFigures, read_progress
from querymill.runs.summary import Summary
from querymill.sinks.folder.catalog import latest_snapshot, not_a_run_folder
from querymill.sinks.folder.database import connect, records
from querymill.sinks.folder.files import in_use
from querymill.stages.errors import read_error
from querymill.stages.text import counted

_LATEST_RUN = """
SELECT run_id, epoch(started_at) AS started_at, summary
FROM runs WHERE command IS NULL ORDER BY runs.started_at DESC LIMIT 1
"""
_DONE_BY_RUN = "SELECT count(*), epoch(max(finished_at)) FROM queries WHERE run_id = ?"
_LATEST_OF_ALL = """
SELECT command, run_id, summary, (settings ->> '$.budget')::DOUBLE FROM runs ORDER BY started_at DESC LIMIT 1
"""
_READS = 3


@dataclass(slots=True)
class Status(Summary):
    """The folder's `Summary` as it is now, and how its latest run is going or went."""

    state: Literal["running", "stopped", "finished"] = "stopped"
    started_at: datetime | None = None
    rate: float | None = None  # searches a second: of late, or over the whole run once it has ended
    time_left_s: float | None = None  # at that rate
    waiting_for: str | None = None  # what holds a running run back
    bound: str | None = None  # `waiting_for` in a fixed word, as in `attempts.bound`
    answers: dict[str, dict[str, int]] = field(default_factory=dict)  # the rows with each status, by field
    asking: bool = False  # it is `ask` that is running, and `rate` counts its rows

    @property
    def exit_code(self) -> int:
        failed = any("failed" in counts for counts in self.answers.values())
        return super(Status, self).exit_code or 3 * failed  # with slots, a bare super() fails


def status(out: str | os.PathLike[str]) -> Status:
    """Say how far the run in the folder `out` is. It changes nothing, and a run may be writing meanwhile."""
    folder = latest_snapshot(Path(out))
    if not folder.exists():
        raise not_a_run_folder(folder)
    for _ in range(_READS):  # a run that starts or ends meanwhile replaces files
        try:
            alive = folder.is_dir() and in_use(folder)
            found = _read(folder, alive)
            if alive or not (folder.is_dir() and in_use(folder)):
                return found
            trouble: Exception = OSError("runs keep starting")
        except duckdb.Error as error:
            trouble = error
    raise read_error(folder, trouble)


def _read(folder: Path, alive: bool) -> Status:
    progress = read_progress(folder)
    with connect(folder) as db:
        db.execute("SET memory_limit = '256MB'")
        command, run_id, summary, budget = db.execute(_LATEST_OF_ALL).fetchone() or (None,) * 4
        answers = count_answers(db)
        found = _read_searches(db, progress, alive and not (command and not summary))
    found.answers, found.budget_usd = answers, budget
    if command and found.state != "running":
        _add_asking(found, summary, progress if progress and progress.run_id == run_id else None, alive)
    return found


def _add_asking(found: Status, summary: str | None, progress: LiveFigures | None, alive: bool) -> None:
    """The latest invocation is one of `ask`."""
    if summary:
        ending = msgspec.json.decode(summary, type=Summary)
        found.this_run = ending.this_run
        found.pending_kinds = list(dict.fromkeys(found.pending_kinds + ending.pending_kinds))
        found.state = "stopped" if ending.exit_code >= 4 else found.state
        found.stop(["`ask` was interrupted."] * ending.interrupted + ending.pending_reasons)
    elif not alive:
        found.state = "stopped"
        found.stop(["`ask` was killed, or could not start."])
    else:
        found.state, found.asking, found.rate, found.time_left_s = "running", True, None, None
        if progress:
            found.waiting_for, found.bound = progress.waiting_for, progress.bound
            found.rate = round(progress.rate, 3)
            if progress.rate:
                found.time_left_s = round(sum(progress.left.values()) / progress.rate, 1)


def _read_searches(db: duckdb.DuckDBPyConnection, progress: LiveFigures | None, alive: bool) -> Status:
    found = Status(listed=True)
    run = next(iter(records(db.execute(_LATEST_RUN))), {})
    progress = progress if progress and progress.run_id == run.get("run_id") else None
    if run:
        paced = alive and progress and progress.rate and not run["summary"]  # so that scan can be spared
        done = (0, None) if paced else db.execute(_DONE_BY_RUN, [run["run_id"]]).fetchall()[0]
        _add_timing(found, run, *done)
    all_listed = bool(progress and progress.all_listed)
    if run.get("summary"):
        _add_ending(found, ending := msgspec.json.decode(run["summary"], type=Summary), alive)
        all_listed = ending.listed and not ending.unlisted
    elif progress:
        _add_progress(found, progress, alive)
    found.read(db, all_listed=all_listed)
    if alive:
        found.state = "running"
        if not progress:
            found.waiting_for = "the list to be read, or the folder to be closed"
        if found.queries_pending and not found.pending_reasons:
            found.pending_reasons = ["Their turn has not come yet."]
    elif not run.get("summary"):
        found.stop(["The run was killed, or could not start." if run else "No run has begun to send."])
    elif found.exit_code < 4 and not found.queries_pending:
        found.state = "finished"
    elif not found.pending_reasons and not found.queries_beyond_limit:
        found.pending_reasons = ["They have not been searched yet."]
    if found.queries_pending and not alive and (begun := count_begun(db)):
        found.pending_reasons.append(f"The pages bought so far are kept, for {counted(begun, 'search')}.")
    if found.queries_beyond_limit:
        found.pending_reasons.append(
            f"The trial's --limit leaves {counted(found.queries_beyond_limit, 'search')}."
        )
    left = found.queries_pending - (found.queries_beyond_limit if alive else 0)
    if found.rate or not left:
        found.time_left_s = round(left / (found.rate or 1), 1)
    return found


def _add_timing(found: Status, run: dict[str, Any], done: int, last_at: float | None) -> None:
    found.started_at = datetime.fromtimestamp(run["started_at"], UTC)
    if last_at and last_at > run["started_at"]:
        found.duration_s = round(last_at - run["started_at"], 3)
        found.rate = round(done / (last_at - run["started_at"]), 3)


def _add_ending(found: Status, ending: Summary, alive: bool) -> None:
    for name in (
        "queries_pending",
        "queries_beyond_limit",
        "pages_pending",
        "simulated",
        "listed",
        "duration_s",
        "this_run",
        "pending_kinds",
    ):
        setattr(found, name, getattr(ending, name))
    if not alive:
        found.interrupted, found.stopped = ending.interrupted, ending.stopped
        found.pending_reasons = ["The run was interrupted."] * ending.interrupted + ending.pending_reasons


def _add_progress(found: Status, progress: LiveFigures, alive: bool) -> None:
    found.queries_pending, found.pages_pending = progress.rows_left, progress.left.get("pages", 0)
    found.queries_beyond_limit, found.simulated = progress.beyond_limit, progress.simulated
    found.pending_reasons, found.listed = progress.pending_reasons, progress.listed
    if alive and found.started_at:
        found.duration_s = round(time.time() - found.started_at.timestamp(), 3)
        found.rate, found.waiting_for = round(progress.rate, 3) or found.rate, progress.waiting_for
        found.bound = progress.bound
        if (silence := time.time() - progress.at) > RATE_OVER_S:
            found.rate, found.bound = 0.0, "this machine"
            found.waiting_for = f"its process, which has given no sign for {silence:,.0f} s"
