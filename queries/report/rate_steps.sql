-- One account's rates in each step of its chart. The parameters are columns of accounts.sql.
WITH busy AS (
    SELECT least(floor((t - $first) / $step_s)::INTEGER, $steps - 1) AS step, sum(weight) AS sent,
           sum(weight) FILTER (outcome = 'ok') AS accepted,
           count(*) FILTER (outcome = 'rate_limited') AS throttled, avg(pace) FILTER (isfinite(pace)) AS pace
    FROM timeline WHERE account = $account AND provider = $provider GROUP BY step
)
SELECT coalesce(sent, 0) / $step_s AS sent, coalesce(accepted, 0) / $step_s AS accepted,
       coalesce(throttled, 0) AS throttled, pace
FROM range($steps) every(step) LEFT JOIN busy USING (step) ORDER BY step;
