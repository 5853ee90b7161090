"""How an invocation is going: for its own live line, and in a file for `status` in another process."""

import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from querymill.stages.errors import log
from querymill.stages.records import Attempt, Deferral, Deferrals, Failure, Outcome, Progress

if TYPE_CHECKING:  # it brings the whole pipeline in, which `status` has no time for
    from querymill.runs.plan import Plan

RATE_OVER_S = 15
_POST_EVERY_S = 0.5
_NAME = "scratch/progress.json"
_RETRIED = frozenset({"rate_limited", "overloaded", "server", "network", "bad_response", "timeout"})


@dataclass(slots=True)
class Tally:
    """This invocation so far. Its rows are those of `queries`: one for each search of the list."""

    rows_to_do: int | None = None  # None while a stream is still being read
    rows_read: int = 0  # of a stream
    rows_done: int = 0
    failed: int = 0
    duplicates: int = 0
    cached: int = 0
    requests: int = 0
    rate_limited: int = 0
    retries: int = 0  # requests that failed in a way that is tried again
    cost_usd: float = 0.0
    deferrals: Deferrals = field(default_factory=Deferrals)
    stages: list[Progress] = field(default_factory=list)
    beyond_limit: int = 0  # rows that are not done, and that a trial leaves
    waiting_for: str | None = None
    bound: str | None = None  # what holds the pace back
    listed: bool = False  # `inputs` holds the list
    all_listed: bool = False  # and that has every row that the folder holds

    @property
    def rows_left(self) -> int:
        return (self.rows_to_do or self.rows_read) - self.rows_done

    @property
    def leading(self) -> tuple[int, int | None]:
        """What is done and to do of the work that sets the pace: the searches, or with none the stages'."""
        if self.rows_to_do != 0:
            return self.rows_done, self.rows_to_do
        return sum(stage.done for stage in self.stages), sum(stage.to_do for stage in self.stages)

    def pending(self) -> list[Deferral]:
        """Why searches, or the stages' work, stay pending. The commonest reason is first."""
        counts = self.deferrals.copy()
        for stage in self.stages:
            counts.update(stage.deferrals)
        return [why for why, _ in counts.most_common()]

    def count_attempts(self, attempts: Sequence[Attempt]) -> None:
        for attempt in attempts:
            self.requests += 1
            self.rate_limited += attempt.outcome == "rate_limited"
            self.retries += attempt.outcome in _RETRIED
            self.cost_usd += attempt.cost_usd

    def count_outcomes(self, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            if isinstance(outcome.result, Deferral):
                self.deferrals.add(outcome.result)
                continue
            self.rows_done += 1
            self.failed += isinstance(outcome.result, Failure)
            self.duplicates += outcome.source in ("duplicate", "similar")
            self.cached += outcome.source == "cache"


class Watcher:
    """Whoever follows a run. This one only logs."""

    asks = False  # whether a person decides on the plan
    progress_every_s = 1.0

    def inform(self, message: str) -> None:
        log.info("%s", message)

    def warn(self, message: str) -> None:
        log.warning("%s", message)

    def confirm(self, plan: "Plan") -> bool:
        return True

    def progress(self, tally: Tally) -> None:
        pass


class Speedometer:
    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque()

    def rate(self, done: int) -> float:
        """How many were done a second, of late."""
        now = time.monotonic()
        self._samples.append((now, done))
        while len(self._samples) > 2 and now - self._samples[1][0] > RATE_OVER_S:
            self._samples.popleft()
        then, done_then = self._samples[0]
        return (done - done_then) / (now - then) if now > then else 0


class LiveFigures(Struct):
    run_id: str
    at: float
    rate: float
    rows_left: int
    pending_reasons: list[str]
    waiting_for: str | None
    beyond_limit: int
    listed: bool  # whether `inputs` holds the list already
    simulated: bool
    all_listed: bool = False
    bound: str | None = None
    left: dict[str, int] = {}  # by stage


class ProgressFile:
    """Posts a run's progress in its folder. It goes when the run ends, and stays if the run is killed."""

    def __init__(self, folder: Path, run_id: str, *, simulated: bool) -> None:
        self._simulated = simulated
        self._path = folder / _NAME
        self._run_id = run_id
        self._speed = Speedometer()
        self._due = 0.0

    def post(self, tally: Tally) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _POST_EVERY_S
        progress = LiveFigures(
            self._run_id,
            time.time(),
            self._speed.rate(tally.leading[0]),
            tally.rows_left,
            [why.message for why in tally.pending()],
            tally.waiting_for,
            tally.beyond_limit,
            tally.listed,
            self._simulated,
            tally.all_listed,
            tally.bound,
            {stage.name: max(0, stage.to_do - stage.done) for stage in tally.stages},
        )
        with suppress(OSError):  # the journal reports a full disk
            (draft := self._path.with_suffix(".next")).write_bytes(msgspec.json.encode(progress))
            draft.replace(self._path)


def read_progress(folder: Path) -> LiveFigures | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((folder / _NAME).read_bytes(), type=LiveFigures)
    return None
