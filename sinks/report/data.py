"""What the report shows, reduced in SQL to a size that does not grow with the run."""

from typing import Any, NamedTuple, TypeAlias

from duckdb import DuckDBPyConnection

from querymill.sinks.sql import analyses

MAX_ROWS = 12
MAX_CHARTS = 6
_MAX_STEPS = 150
_LATENCY_BINS = 60

Record: TypeAlias = dict[str, Any]

# Seconds of running time: the runs of a folder are laid end to end, whatever lay between them.
_TIMELINE = """
WITH spans AS (
    SELECT run_id, epoch_us(min(started_at)) AS first_us, epoch_us(max(started_at)) - first_us AS length_us
    FROM attempts GROUP BY run_id
), offsets AS (
    SELECT *, (sum(length_us) OVER (ORDER BY first_us, run_id) - length_us)::BIGINT AS offset_us FROM spans
), timeline AS NOT MATERIALIZED (
    SELECT *, (offset_us + epoch_us(started_at) - first_us) / 1e6 AS t
    FROM attempts JOIN offsets USING (run_id)
)
"""


class Listing(NamedTuple):
    rows: list[Record]
    cut: bool  # there were more than MAX_ROWS


class Traffic(NamedTuple):
    """One account's requests. Each step has `t`, `seconds`, `sent`, `accepted`, `throttled` and `pace`."""

    facts: Record
    steps: list[Record]


class Facts(NamedTuple):
    summary: Record
    accounts: list[Traffic]  # the busiest first; only the first MAX_CHARTS have steps
    running_s: float
    resumed_at: list[float]
    latencies: list[Record]  # `provider`, `low`, `high`, `requests`
    spend: list[Record]  # `t`, `usd` so far
    tables: dict[str, Listing]
    simulated: bool


def gather(connection: DuckDBPyConnection) -> Facts:
    def records(sql: str, *parameters: object) -> list[Record]:
        cursor = connection.execute(sql, parameters)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def table(sql: str) -> Listing:
        relation = connection.sql(sql).limit(MAX_ROWS + 1)
        rows = [dict(zip(relation.columns, row, strict=True)) for row in relation.fetchall()]
        return Listing(rows[:MAX_ROWS], len(rows) > MAX_ROWS)

    spans = records(f"{_TIMELINE} SELECT offset_us / 1e6 AS t, length_us / 1e6 AS s FROM offsets ORDER BY t")
    running_s = sum(span["s"] for span in spans)
    accounts = []
    for position, facts in enumerate(records(_ACCOUNTS)):
        length = facts["last"] - facts["first"]
        # A step holds at least 20 requests on average, or counting alone would make the line jagged.
        count = max(1, min(_MAX_STEPS, facts["requests"] // 20))
        steps = []
        if position < MAX_CHARTS and length > 0:
            steps = records(
                _STEPS, facts["account"], facts["provider"], facts["first"], length / count, count
            )
        accounts.append(Traffic(facts, steps))
    names = ("savings", "latency", "errors_by_kind", "retries", "cost")
    tables = {name: table(analyses()[name].sql) for name in names}
    tables |= {"top_domains": table(_DOMAINS), "runs": table(_RUNS), "pages": table(_PAGES)}
    return Facts(
        records(analyses()["summary"].sql)[0],
        accounts,
        running_s,
        [span["t"] for span in spans[1:]],
        records(_LATENCIES),
        records(_SPEND, running_s / _MAX_STEPS) if running_s else [],
        tables,
        bool(records(_SIMULATED)),
    )


_ACCOUNTS = f"""{_TIMELINE}
SELECT account, provider, list(DISTINCT key_label ORDER BY key_label) AS keys,
       bool_and(purpose = 'page') AS reads_pages, count(*) AS requests,
       count(*) FILTER (outcome = 'rate_limited') AS throttled,
       coalesce(sum(weight) FILTER (outcome = 'ok'), 0) AS accepted,
       arg_max(pace, t) FILTER (isfinite(pace)) AS last_pace, max(weight) > 1 AS weighted,
       min(t) AS first, max(t) AS last
FROM timeline GROUP BY account, provider ORDER BY requests DESC, provider, account
"""
_STEPS = f"""{_TIMELINE}, steps AS (
    SELECT least(floor((t - $3) / $4)::INTEGER, $5 - 1) AS step, sum(weight) AS sent,
           sum(weight) FILTER (outcome = 'ok') AS accepted,
           count(*) FILTER (outcome = 'rate_limited') AS throttled, avg(pace) FILTER (isfinite(pace)) AS pace
    FROM timeline WHERE account = $1 AND provider = $2 GROUP BY step
)
SELECT $3 + step * $4 AS t, $4 AS seconds, coalesce(sent, 0) / $4 AS sent,
       coalesce(accepted, 0) / $4 AS accepted, coalesce(throttled, 0) AS throttled, pace
FROM range($5) every(step) LEFT JOIN steps USING (step) ORDER BY step
"""
_LATENCIES = f"""
WITH answered AS (
    SELECT provider, log(greatest(latency_ms, 0.1)) AS x
    FROM attempts WHERE outcome = 'ok' AND purpose = 'search' AND latency_ms IS NOT NULL
), scale AS (
    SELECT min(x) AS origin, greatest(max(x) - origin, 0.3) / {_LATENCY_BINS} AS width FROM answered
)
SELECT provider, 10 ** (origin + bin * width) AS low, 10 ** (origin + (bin + 1) * width) AS high, requests
FROM (
    SELECT provider, least(floor((x - origin) / width), {_LATENCY_BINS - 1}) AS bin, count(*) AS requests
    FROM answered, scale GROUP BY ALL
), scale
ORDER BY sum(requests) OVER (PARTITION BY provider) DESC, provider, bin
"""
_SPEND = f"""{_TIMELINE}
SELECT max(t) AS t, sum(sum(cost_usd)) OVER (ORDER BY max(t)) AS usd
FROM timeline GROUP BY floor(t / $1) ORDER BY 1
"""
_RUNS = """
SELECT strftime(started_at, '%Y-%m-%d %H:%M:%S') AS started,
       strftime(ended_at, '%Y-%m-%d %H:%M:%S') AS ended,
       version, coalesce(finished, 0) AS rows_finished, coalesce(requests, 0) AS requests,
       try(json_extract(summary, '$.queries_pending')::BIGINT) AS left_pending
FROM runs
LEFT JOIN (SELECT run_id, count(*) AS finished FROM queries GROUP BY run_id) USING (run_id)
LEFT JOIN (SELECT run_id, count(*) AS requests FROM attempts GROUP BY run_id) USING (run_id)
ORDER BY started_at DESC
"""
_SIMULATED = """
SELECT 1 FROM runs WHERE try(json_extract(summary, '$.simulated')::BOOLEAN)
UNION ALL (SELECT 1 FROM attempts WHERE provider = 'sandbox' LIMIT 1)
"""
# Counting distinct queries, as top_domains.sql does, would take longer than all the rest of the report.
_DOMAINS = """
SELECT domain, count(*) AS hits, round(100 * hits / sum(hits) OVER (), 1) AS share_pct,
       count(*) FILTER (rank = 1) AS first_places
FROM results GROUP BY domain ORDER BY hits DESC, domain
"""
_PAGES = """
SELECT status, service, count(*) AS pages, sum(length_tokens) AS tokens, min(error) AS example_error
FROM pages GROUP BY status, service ORDER BY count(*) DESC, status, service
"""
