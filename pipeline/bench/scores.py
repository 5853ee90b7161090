"""What a benchmark's folder says of each provider."""

from dataclasses import dataclass
from pathlib import Path

from duckdb import DuckDBPyConnection

from querymill.bench.relevance import Qrels, judge
from querymill.runs.diagnosis import diagnose_account
from querymill.sinks.folder.database import connect, records

# Sustained throughput is taken over the last three quarters of the answers, after a limiter's ramp-up.
_SCORE = """
WITH mine AS (FROM attempts WHERE provider = $1 AND purpose = 'search'),
answers AS (
    SELECT epoch(started_at) AS at_s, len(query_ids) AS queries FROM mine WHERE outcome = 'ok'
    QUALIFY percent_rank() OVER (ORDER BY started_at) >= 0.25
)
SELECT $1 AS provider, *, cost_usd / nullif(answered, 0) * 1000 AS cost_per_1000_usd
FROM (
    SELECT count(*) FILTER (status <> 'failed') AS answered,
           count(*) FILTER (status = 'empty') AS empty, count(*) FILTER (status = 'failed') AS failed
    FROM queries WHERE provider = $1
), (
    SELECT count(*) AS requests, count(*) FILTER (outcome NOT IN ('ok', 'rate_limited')) AS request_errors,
           avg((outcome = 'rate_limited')::INTEGER) AS rate_limited_share,
           quantile_cont(latency_ms, 0.5) FILTER (outcome = 'ok') AS p50_ms,
           quantile_cont(latency_ms, 0.95) FILTER (outcome = 'ok') AS p95_ms,
           quantile_cont(latency_ms, 0.99) FILTER (outcome = 'ok') AS p99_ms,
           coalesce(sum(cost_usd), 0) AS cost_usd, mode(account) AS account
    FROM mine
), (
    SELECT (sum(queries) - arg_max(queries, at_s)) / nullif(max(at_s) - min(at_s), 0) AS queries_per_second
    FROM answers
)
"""
_OVERLAP = """
WITH found AS (
    SELECT q.provider, query, list(DISTINCT canonical_url) AS urls
    FROM queries q JOIN results USING (query_id) GROUP BY ALL
)
SELECT a.provider, b.provider, count(*),
       avg(len(list_intersect(a.urls, b.urls)) / len(list_distinct(a.urls || b.urls)))
FROM found a JOIN found b ON a.query = b.query AND a.provider < b.provider GROUP BY ALL ORDER BY ALL
"""


@dataclass(slots=True)
class Score:
    provider: str
    answered: int
    empty: int
    failed: int
    requests: int
    request_errors: int
    rate_limited_share: float | None
    queries_per_second: float | None
    p50_ms: float | None
    p95_ms: float | None
    p99_ms: float | None
    cost_usd: float
    cost_per_1000_usd: float | None
    ndcg: float | None = None
    recall: float | None = None
    enforcement: str | None = None
    rate: str | None = None  # for the config


@dataclass(slots=True)
class Overlap:
    """The mean Jaccard overlap of two providers' URLs, over the queries for which both have hits."""

    provider: str
    other: str
    queries: int
    jaccard: float


@dataclass(slots=True)
class Scores:
    providers: list[Score]
    overlap: list[Overlap]


def score(folder: Path, names: list[str], qrels: Qrels | None, depth: int, *, diagnose: bool) -> Scores:
    with connect(folder) as db:
        scores = [_score(db, name, diagnose) for name in names]
        for each in scores if qrels else ():
            assert qrels
            each.ndcg, each.recall = judge(db, each.provider, qrels, depth)
        return Scores(scores, [Overlap(*row) for row in db.execute(_OVERLAP).fetchall()])


def _score(db: DuckDBPyConnection, name: str, diagnose: bool) -> Score:
    [figures] = records(db.execute(_SCORE, [name]))
    account = figures.pop("account")
    found = Score(**figures)
    if diagnose and account:
        diagnosis = diagnose_account(db, account)
        found.enforcement, found.rate = diagnosis.describe(), diagnosis.rate
    return found
