"""The sink of a run: the journal first, then the counts."""

import sqlite3
import time
from collections.abc import Callable, Sequence
from typing import Any

from querymill.runs.workspace import Workspace
from querymill.sinks.folder.journal import Journal
from querymill.stages.dedup import Finished
from querymill.stages.records import Deferral, Failure, Outcome, Page

_MAX_REASONS = 20
_RETRIED = frozenset({"rate_limited", "overloaded", "server", "network", "bad_response", "timeout"})


class Recorder:
    def __init__(self, journal: Journal, work: Workspace, notify: Callable[[str], None]) -> None:
        self.notify = notify
        self._journal = journal
        self._work = work
        self._tally = work.tally

    def write(self, table: str, rows: Sequence[Any]) -> bool:
        taken = self._journal.write(table, rows)
        for attempt in rows if table == "attempts" else ():
            self._tally.requests += 1
            self._tally.rate_limited += attempt.outcome == "rate_limited"
            self._tally.retries += attempt.outcome in _RETRIED
            self._tally.cost_usd += attempt.cost_usd
        return taken

    def rows(self, outcomes: list[Outcome]) -> None:
        tally, finished = self._tally, []
        for outcome in outcomes:
            if isinstance(outcome.result, Deferral):
                self._pending(outcome.result)
                continue
            finished.append(outcome)
            tally.failed += isinstance(outcome.result, Failure)
            tally.duplicates += outcome.source in ("duplicate", "similar")
            tally.cached += outcome.source == "cache"
        self._journal.write_outcomes(finished, time.time())
        tally.rows_done += len(finished)

    def page(self, page: Page | Deferral) -> None:
        if isinstance(page, Deferral):
            self._pending(page)
            return
        self._journal.write("pages", [page])
        self._tally.pages_done += 1
        self._work.pages.remember(page)

    def known_page(self, canonical_url: str) -> Page | None:
        return self._work.pages.find(canonical_url)

    # The dedup memory. If the disk fills under it, the run winds down and drops nothing in flight.

    def remember(self, searches: Sequence[Finished]) -> None:
        try:
            if not self._journal.trouble:
                self._work.answers.remember(searches)
        except sqlite3.Error as error:
            self._journal.give_up_reserve(OSError(error))

    async def recall(self, keys: Sequence[str]) -> dict[str, Finished]:
        try:
            if not self._journal.trouble:
                return await self._work.answers.recall(keys)
        except sqlite3.Error as error:
            self._journal.give_up_reserve(OSError(error))
        return {}

    def _pending(self, why: Deferral) -> None:
        reasons = self._tally.pending_reasons
        if why.kind != "stopped" and (why.message in reasons or len(reasons) < _MAX_REASONS):
            reasons[why.message] += 1
