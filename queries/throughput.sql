-- Search requests a second and the share of 429s, over time, by provider.
-- :seconds  The length of a step. By default, whole seconds that give about 30 steps.
-- Steps count from each run's first request. A step with no request has no row, and a run's last may be
-- partly empty. `accepted_per_s` counts requests that were answered; `pace` is what the limiter allowed
-- one account, in permits a second.
WITH spans AS (
    SELECT run_id, epoch_us(min(started_at)) AS first_us, epoch_us(max(started_at)) - first_us AS length_us
    FROM attempts
    WHERE purpose = 'search'
    GROUP BY run_id
), step AS (
    SELECT coalesce(getvariable('seconds')::DOUBLE, greatest(1, ceil(sum(length_us) / 30e6))) AS seconds,
           CASE WHEN seconds >= 0.001 THEN (seconds * 1e6)::BIGINT
                ELSE error('--set seconds: a step must be at least 0.001') END AS us
    FROM spans
)
SELECT to_timestamp((first_us + (epoch_us(started_at) - first_us) // us * us) / 1e6) AS time,
       provider,
       count(*) AS requests,
       round(count(*) / seconds, 2) AS sent_per_s,
       round(count(*) FILTER (outcome = 'ok') / seconds, 2) AS accepted_per_s,
       count(*) FILTER (outcome = 'rate_limited') AS rate_limited,
       round(100 * rate_limited / requests, 2) AS rate_limited_pct,
       round(avg(pace) FILTER (isfinite(pace)), 2) AS pace
FROM attempts JOIN spans USING (run_id), step
WHERE purpose = 'search'
GROUP BY time, provider, seconds
ORDER BY time, provider;
