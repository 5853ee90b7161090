"""How a run folder stands, counted from its tables."""

from dataclasses import asdict, dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

from duckdb import DuckDBPyConnection

from querymill.sinks.folder.database import connect, records

_TABLES = ("inputs", "queries", "attempts", "errors", "pages")
# One pass over the rows, which may be millions.
_COUNTS = """
CREATE TEMP TABLE counts AS
SELECT status, source, provider, {listed} AS listed, count(*) AS n, sum(result_count) AS hits,
       sum(saved_usd) AS saved, bool_or(len(warnings) > 0) AS warned
FROM queries {join} GROUP BY ALL
"""
_BESIDE_LIST = {"listed": "inputs.query_id IS NOT NULL", "join": "LEFT JOIN inputs USING (query_id)"}
_ALONE = {"listed": "true", "join": ""}
_UNLISTED = "SELECT status, sum(n) FROM counts WHERE NOT listed GROUP BY 1"
_ANSWERED = "SELECT sum(n) FROM counts WHERE listed AND status <> 'failed'"
_ROWS_ANSWERED = """
SELECT (SELECT max(row_number) FROM inputs) - count(DISTINCT row_number)
FROM inputs ANTI JOIN (FROM queries WHERE status <> 'failed') USING (query_id)
"""
# Each column is a field of `Summary`.
_TOTALS = """
FROM (
    SELECT coalesce(sum(n), 0) AS queries_attempted,
           coalesce(sum(n) FILTER (status <> 'failed'), 0) AS queries_succeeded,
           queries_attempted - queries_succeeded AS queries_failed,
           coalesce(sum(n) FILTER (status = 'empty'), 0) AS queries_empty,
           coalesce(sum(n) FILTER (source = 'duplicate'), 0) AS duplicates,
           coalesce(sum(n) FILTER (source = 'similar'), 0) AS "similar",
           coalesce(sum(n) FILTER (source = 'cache'), 0) AS cache_hits,
           round(cache_hits / greatest(1, sum(n) FILTER (source IN ('cache', 'provider'))), 4)
               AS cache_hit_rate,
           coalesce(sum(hits), 0) AS total_results,
           round(coalesce(sum(saved), 0), 9) AS saved_usd
    FROM counts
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
_ANSWERED_BY = "SELECT provider, sum(n) FROM counts WHERE status <> 'failed' GROUP BY 1 ORDER BY 2 DESC, 1"
# The views hide the folder's own tables. A failure whose row was corrected or removed no longer counts.
_WITHOUT_OLD_FAILURES = """
CREATE TEMP VIEW errors AS FROM memory.errors SEMI JOIN inputs USING (query_id);
DELETE FROM counts WHERE status = 'failed' AND NOT listed
"""
_ONLY_LISTED = "CREATE TEMP VIEW queries AS FROM memory.queries SEMI JOIN inputs USING (query_id)"
_MOST_WARNING_KINDS = 20


@dataclass(slots=True)
class ThisRun:
    """What one invocation added to the folder."""

    searches: int = 0  # that it finished, duplicates included
    cache_hits: int = 0
    requests: int = 0
    cost_usd: float = 0.0


@dataclass(slots=True)
class Summary:
    """The outcome of a run. Apart from `this_run`, counts and costs cover the whole folder.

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
    pending_kinds: list[str] = field(
        default_factory=list
    )  # `pending_reasons` in fixed words, such as "budget"
    budget_usd: float | None = None
    rows_total: int = 0  # of the user's list; `queries_*` count searches, and a row may make several
    rows_answered: int = 0  # every search of them
    this_run: ThisRun = field(default_factory=ThisRun)

    @property
    def exit_code(self) -> int:
        if self.interrupted:
            return 130
        if self.queries_pending > self.queries_beyond_limit or self.pages_pending or self.stopped:
            return 4
        return 3 if self.queries_failed or self.pages_failed > self.pages_ok else 0

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def count(self, folder: Path, *, all_listed: bool = False) -> None:
        """Fill in what the folder's tables say. The pending counts must be set already.

        `all_listed` says that no row is of an earlier list alone, which takes long to find out.
        """
        with connect(folder, small=True, tables=_TABLES) as db:
            self.read(db, all_listed=all_listed)

    def read(self, db: DuckDBPyConnection, *, all_listed: bool = False) -> None:
        """`count`, on a connection of its own to the folder."""
        in_list = _number(db, "SELECT count(*) FROM inputs") if self.listed else 0
        self.listed = bool(in_list)
        db.execute(_COUNTS.format(**(_BESIDE_LIST if in_list and not all_listed else _ALONE)))
        if in_list:
            self.queries_pending = in_list - _number(db, "SELECT sum(n) FROM counts WHERE listed")
            self.unlisted = dict(db.execute(_UNLISTED).fetchall())
            self.rows_total = _number(db, "SELECT max(row_number) FROM inputs")
            self.rows_answered = _number(db, _ANSWERED if self.rows_total == in_list else _ROWS_ANSWERED)
        if "failed" in self.unlisted:
            db.execute(_WITHOUT_OLD_FAILURES)
        [totals] = records(db.execute(_TOTALS))
        self.errors = records(db.execute(_ERRORS))
        self.errors_by_kind = dict(db.execute(_ERRORS_BY_KIND).fetchall())
        self.answered_by = dict(db.execute(_ANSWERED_BY).fetchall())
        if _number(db, "SELECT count(*) FROM counts WHERE warned AND listed"):
            self._count_warnings(db)
        for name, value in totals.items():
            setattr(self, name, value)
        self.queries_total = self.queries_attempted + self.queries_pending
        self.stop([])

    def _count_warnings(self, db: DuckDBPyConnection) -> None:
        if self.unlisted:
            db.execute(_ONLY_LISTED)
        warnings = db.execute(files("querymill.queries").joinpath("warnings.sql").read_text("utf-8"))
        self.warnings_by_kind = {kind: rows for kind, rows, _ in warnings.fetchmany(_MOST_WARNING_KINDS)}

    def stop(self, reasons: list[str]) -> None:
        """Add the troubles that stopped the run, if there were any, and give the verdict."""
        self.stopped |= bool(reasons)
        self.pending_reasons = list(dict.fromkeys(reasons + self.pending_reasons))
        self.status = "success" if not self.exit_code else "partial" if self.queries_succeeded else "failed"


def _number(db: DuckDBPyConnection, select: str) -> int:
    return db.execute(select).fetchall()[0][0] or 0
