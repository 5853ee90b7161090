"""How each account's limit seems to be enforced, judged from the `attempts` table."""

from duckdb import DuckDBPyConnection

from querymill.stages.limit.diagnose import Diagnosis, diagnose

MAX_ATTEMPTS = 20_000

# A request whose connection failed may never have been counted, so it is left out. A limit can change
# between runs, so one run is judged: the latest that has at least half as many 429s as any other.
_EVIDENCE = f"""
WITH replied AS NOT MATERIALIZED (
    SELECT run_id, epoch_us(started_at) / 1e6 AS at_s, weight, outcome = 'rate_limited' AS throttled
    FROM attempts WHERE account = $1 AND (http_status IS NOT NULL OR outcome = 'timeout')
), chosen AS (
    SELECT run_id, min(at_s) AS start_s, sum(throttled::INTEGER) AS refusals FROM replied GROUP BY run_id
    QUALIFY 2 * refusals >= max(refusals) OVER () ORDER BY start_s DESC LIMIT 1
), numbered AS (
    SELECT *, row_number() OVER (ORDER BY at_s) AS n FROM replied SEMI JOIN chosen USING (run_id)
)
SELECT at_s, weight, throttled FROM numbered
WHERE n >= (SELECT coalesce(min(n), 0) - {MAX_ATTEMPTS // 2} FROM numbered WHERE throttled)
ORDER BY n LIMIT {MAX_ATTEMPTS}
"""


def diagnose_account(connection: DuckDBPyConnection, account: str) -> Diagnosis:
    """Judge one value of `attempts.account`, by at most MAX_ATTEMPTS requests around a run's first 429."""
    return diagnose(connection.execute(_EVIDENCE, [account]).fetchall())
