-- What one provider did for the benchmark's queries: counts, latency, time and cost.
WITH mine AS (
    SELECT query_id, status FROM asked LEFT JOIN queries USING (query_id) WHERE asked.provider = $provider
), sent AS (
    FROM attempts
    WHERE purpose = 'search' AND attempt_id IN (
        SELECT attempt_id FROM (SELECT attempt_id, unnest(query_ids) AS query_id FROM attempts)
        SEMI JOIN mine USING (query_id)
    )
), spans AS (
    -- From the first request's start to the last one's end. The time between two invocations is left out.
    SELECT max(epoch(started_at) + coalesce(latency_ms, 0) / 1000) - min(epoch(started_at)) AS seconds
    FROM sent GROUP BY run_id
), latencies AS (
    SELECT list(latency_ms ORDER BY latency_ms) AS sorted, count(*) AS n FROM sent WHERE outcome = 'ok'
), bounds AS (
    -- The order statistics that enclose a percentile. An end is null where the replies are too few.
    SELECT q, $z * sqrt(n * q * (1 - q)) AS margin,
           [sorted[greatest(0, floor(n * q - margin))::BIGINT], sorted[ceil(n * q + margin)::BIGINT + 1]] AS ends
    FROM latencies, (VALUES (0.5), (0.95), (0.99)) AS shares(q)
)
SELECT $provider AS provider, *, cost_usd / nullif(answered, 0) * 1000 AS cost_per_1000_usd
FROM (
    SELECT count(*) FILTER (status <> 'failed') AS answered, count(*) FILTER (status = 'empty') AS empty,
           count(*) FILTER (status = 'failed') AS failed, count(*) FILTER (status IS NULL) AS pending
    FROM mine
), (
    SELECT count(*) AS requests, count(*) FILTER (outcome = 'ok') AS replies,
           count(*) FILTER (outcome NOT IN ('ok', 'rate_limited')) AS request_errors,
           avg((outcome = 'rate_limited')::INTEGER) AS rate_limited_share,
           quantile_cont(latency_ms, 0.5) FILTER (outcome = 'ok') AS p50_ms,
           quantile_cont(latency_ms, 0.95) FILTER (outcome = 'ok') AS p95_ms,
           quantile_cont(latency_ms, 0.99) FILTER (outcome = 'ok') AS p99_ms,
           coalesce(sum(cost_usd), 0) AS cost_usd, mode(account) AS account
    FROM sent
), (
    SELECT coalesce(sum(seconds), 0) AS seconds FROM spans
), (
    SELECT {
        'p50_ms': any_value(ends) FILTER (q = 0.5),
        'p95_ms': any_value(ends) FILTER (q = 0.95),
        'p99_ms': any_value(ends) FILTER (q = 0.99)
    } AS intervals
    FROM bounds
);
