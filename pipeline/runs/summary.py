"""How a run folder stands, and how one invocation is going."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

from duckdb import DuckDBPyConnection

from querymill.sinks.folder.database import connect, records

# Each column is a field of `Summary`.
_TOTALS = """
FROM (
    SELECT count(*) AS queries_attempted,
           count(*) FILTER (status <> 'failed') AS queries_succeeded,
           count(*) FILTER (status = 'failed') AS queries_failed,
           count(*) FILTER (status = 'empty') AS queries_empty,
           count(*) FILTER (source = 'duplicate') AS duplicates,
           count(*) FILTER (source = 'similar') AS "similar",
           count(*) FILTER (source = 'cache') AS cache_hits,
           round(cache_hits / greatest(1, count(*) FILTER (source IN ('cache', 'provider'))), 4)
               AS cache_hit_rate,
           coalesce(sum(result_count), 0) AS total_results,
           round(coalesce(sum(saved_usd), 0), 9) AS saved_usd
    FROM queries
), (
    SELECT count(*) AS requests, count(*) FILTER (outcome = 'rate_limited') AS rate_limited,
           round(coalesce(sum(cost_usd), 0), 9) AS cost_usd
    FROM attempts
), (
    SELECT count(*) FILTER (status = 'ok') AS pages_ok, count(*) FILTER (status = 'failed') AS pages_failed
    FROM pages
)
"""
_ERRORS = "SELECT query, kind || ': ' || message AS error, attempts FROM errors LIMIT 100"
_ERRORS_BY_KIND = "SELECT kind, count(*) FROM errors GROUP BY 1 ORDER BY 2 DESC, 1"
_ANSWERED_BY = "SELECT provider, count(*) FROM queries WHERE status <> 'failed' GROUP BY 1 ORDER BY 2 DESC, 1"
_BY_STATUS = "SELECT status, count(*) FROM queries GROUP BY 1"
_LISTED_BY_STATUS = "SELECT status, count(*) FROM inputs LEFT JOIN queries USING (query_id) GROUP BY 1"
# These hide the folder's own tables. A failure whose row has been corrected or removed no longer counts.
_WITHOUT_OLD_FAILURES = """
CREATE TEMP VIEW errors AS FROM memory.errors SEMI JOIN inputs USING (query_id);
CREATE TEMP VIEW queries AS FROM memory.queries
WHERE status <> 'failed' OR query_id IN (SELECT query_id FROM errors)
"""
_ONLY_LISTED = "CREATE OR REPLACE TEMP VIEW queries AS FROM memory.queries SEMI JOIN inputs USING (query_id)"
_MOST_WARNING_KINDS = 20


@dataclass(slots=True)
class Tally:
    """This invocation so far."""

    rows_to_do: int | None = None  # None while a stream is still being read
    rows_read: int = 0
    rows_done: int = 0
    failed: int = 0
    duplicates: int = 0
    cached: int = 0
    requests: int = 0
    rate_limited: int = 0
    cost_usd: float = 0.0
    pages_done: int = 0
    pages_to_do: int = 0
    pending_reasons: Counter[str] = field(default_factory=Counter)
    retries: int = 0  # requests that failed in a way that is tried again
    beyond_limit: int = 0  # rows that are not done, and that a trial leaves
    waiting_for: str | None = None


@dataclass(slots=True)
class Summary:
    """The outcome of a run. Counts and costs cover the whole folder, earlier invocations included.

    Only the failures and warnings of rows that are no longer in the list are left out.
    """

    status: Literal["success", "partial", "failed"] = "success"
    queries_total: int = 0
    queries_attempted: int = 0
    queries_succeeded: int = 0
    queries_failed: int = 0
    queries_pending: int = 0
    queries_empty: int = 0
    duplicates: int = 0
    similar: int = 0
    cache_hits: int = 0
    cache_hit_rate: float = 0.0
    total_results: int = 0
    requests: int = 0
    rate_limited: int = 0
    cost_usd: float = 0.0
    saved_usd: float = 0.0
    pages_ok: int = 0
    pages_failed: int = 0
    pages_pending: int = 0
    errors: list[dict[str, Any]] = field(default_factory=list)
    errors_by_kind: dict[str, int] = field(default_factory=dict)
    answered_by: dict[str, int] = field(default_factory=dict)
    pending_reasons: list[str] = field(default_factory=list)
    interrupted: bool = False
    stopped: bool = False  # for a reason outside the rows, such as a full disk
    simulated: bool = False
    duration_s: float = 0.0
    queries_beyond_limit: int = 0  # of the pending ones
    warnings_by_kind: dict[str, int] = field(default_factory=dict)  # rows
    listed: bool = False  # whether `inputs` holds the whole of the latest list
    unlisted: dict[str, int] = field(default_factory=dict)  # rows that only earlier lists had, by status
    notes: list[str] = field(default_factory=list)  # what was asked for and had no effect

    @property
    def exit_code(self) -> int:
        if self.interrupted:
            return 130
        if self.queries_pending > self.queries_beyond_limit or self.pages_pending or self.stopped:
            return 4
        return 3 if self.queries_failed else 0

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def count(self, folder: Path) -> None:
        """Fill in what the folder's tables say. The pending counts must be set already."""
        with connect(folder, small=True) as db:
            self.read(db)

    def read(self, db: DuckDBPyConnection) -> None:
        """`count`, on a connection of its own to the folder."""
        if self.listed:
            self._compare_with_list(db)
        if "failed" in self.unlisted:
            db.execute(_WITHOUT_OLD_FAILURES)
        [totals] = records(db.execute(_TOTALS))
        self.errors = records(db.execute(_ERRORS))
        self.errors_by_kind = dict(db.execute(_ERRORS_BY_KIND).fetchall())
        self.answered_by = dict(db.execute(_ANSWERED_BY).fetchall())
        if self.unlisted:
            db.execute(_ONLY_LISTED)
        warnings = db.execute(files("querymill.queries").joinpath("warnings.sql").read_text("utf-8"))
        self.warnings_by_kind = {kind: rows for kind, rows, _ in warnings.fetchmany(_MOST_WARNING_KINDS)}
        for name, value in totals.items():
            setattr(self, name, value)
        self.queries_total = self.queries_attempted + self.queries_pending
        self.stop([])

    def _compare_with_list(self, db: DuckDBPyConnection) -> None:
        listed = Counter(dict(db.execute(_LISTED_BY_STATUS).fetchall()))
        self.listed = bool(listed)
        if listed:
            self.queries_pending = listed[None]
            self.unlisted = dict(Counter(dict(db.execute(_BY_STATUS).fetchall())) - listed)

    def stop(self, reasons: list[str]) -> None:
        """Add the troubles that stopped the run, if there were any, and give the verdict."""
        self.stopped |= bool(reasons)
        self.pending_reasons = list(dict.fromkeys(reasons + self.pending_reasons))
        self.status = "success" if not self.exit_code else "partial" if self.queries_succeeded else "failed"
