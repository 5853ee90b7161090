"""How a run folder stands, and how one invocation is going."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from querymill.sinks.folder.database import connect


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


@dataclass(slots=True)
class Summary:
    """The outcome of a run. Counts and costs cover the whole folder, earlier invocations included."""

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

    @property
    def exit_code(self) -> int:
        if self.interrupted:
            return 130
        if self.queries_pending or self.pages_pending or self.stopped:
            return 4
        return 3 if self.queries_failed else 0

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def count(self, folder: Path) -> None:
        """Fill in what the folder's tables say. The pending counts must be set already."""
        with connect(folder, small=True) as db:
            bought = 0
            for status, source, provider, rows, results, saved in db.execute(
                "SELECT status, source, provider, count(*), sum(result_count), sum(saved_usd) FROM queries "
                "GROUP BY ALL ORDER BY 4 DESC"
            ).fetchall():
                self.queries_attempted += rows
                self.queries_failed += rows * (status == "failed")
                self.queries_empty += rows * (status == "empty")
                self.duplicates += rows * (source == "duplicate")
                self.similar += rows * (source == "similar")
                self.cache_hits += rows * (source == "cache")
                bought += rows * (source == "provider")
                self.total_results += results
                self.saved_usd = round(self.saved_usd + saved, 9)
                if status != "failed":
                    self.answered_by[provider] = self.answered_by.get(provider, 0) + rows
            [(self.requests, self.rate_limited, self.cost_usd)] = db.execute(
                "SELECT count(*), count(*) FILTER (outcome = 'rate_limited'), "
                "round(coalesce(sum(cost_usd), 0), 9) FROM attempts"
            ).fetchall()
            [(self.pages_ok, self.pages_failed)] = db.execute(
                "SELECT count(*) FILTER (status = 'ok'), count(*) FILTER (status = 'failed') FROM pages"
            ).fetchall()
            self.errors_by_kind = dict(
                db.execute("SELECT kind, count(*) FROM errors GROUP BY 1 ORDER BY 2 DESC, 1").fetchall()
            )
            self.errors = [
                {"query": query, "error": f"{kind}: {message}", "attempts": attempts}
                for query, kind, message, attempts in db.execute(
                    "SELECT query, kind, message, attempts FROM errors LIMIT 100"
                ).fetchall()
            ]
        self.queries_succeeded = self.queries_attempted - self.queries_failed
        self.queries_total = self.queries_attempted + self.queries_pending
        self.cache_hit_rate = round(self.cache_hits / max(1, self.cache_hits + bought), 4)
        self._judge()

    def stop(self, reasons: list[str]) -> None:
        self.stopped = True
        self.pending_reasons = list(dict.fromkeys(reasons + self.pending_reasons))
        self._judge()

    def _judge(self) -> None:
        self.status = "success" if not self.exit_code else "partial" if self.queries_succeeded else "failed"
