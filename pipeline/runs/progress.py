"""How an invocation is going: for its own live line, and in a file for `status` in another process."""

import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from querymill.runs.summary import Tally

RATE_OVER_S = 15
_POST_EVERY_S = 0.5
_NAME = "scratch/progress.json"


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
    pages_left: int
    pending_reasons: list[str]
    waiting_for: str | None
    beyond_limit: int
    listed: bool  # whether `inputs` holds the list already
    simulated: bool
    all_listed: bool = False
    bound: str | None = None


class Bulletin:
    """Posts a run's progress in its folder. It goes when the run ends, and stays if the run is killed."""

    def __init__(self, folder: Path, run_id: str, *, listed: bool, simulated: bool) -> None:
        self._listed = listed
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
            self._speed.rate(tally.rows_done),
            (tally.rows_to_do or tally.rows_read) - tally.rows_done,
            max(0, tally.pages_to_do - tally.pages_done),
            [reason for reason, _ in tally.pending_reasons.most_common()],
            tally.waiting_for,
            tally.beyond_limit,
            self._listed,
            self._simulated,
            tally.all_listed,
            tally.bound,
        )
        with suppress(OSError):  # the journal reports a full disk
            (draft := self._path.with_suffix(".next")).write_bytes(msgspec.json.encode(progress))
            draft.replace(self._path)


def read_progress(folder: Path) -> LiveFigures | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((folder / _NAME).read_bytes(), type=LiveFigures)
    return None
