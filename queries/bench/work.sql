-- What one provider did for the benchmark's queries: counts, latency, time and cost.
WITH mine AS (
    SELECT query_id, status FROM asked LEFT JOIN queries USING (query_id) WHERE asked.provider = $provider
), sent AS (
    FROM attempts
    WHERE purpose = 'search' AND attempt_id IN (
        SELECT attempt_id FROM (SELECT attempt_id, unnest(query_ids) AS query_id FROM attempts)
        SEMI JOIN mine USING (query_id)
    )
), sized AS (
    -- Where a provider had batches, its rate is that of the batches, and its latency that of the lone queries.
    -- A request to a queue only hands its queries in, so it gives no latency.
    SELECT *, len(query_ids) > 1 AS is_batch,
           coalesce(started_at >= min(started_at) FILTER (is_batch) OVER (PARTITION BY run_id), true) AS is_paced,
           outcome = 'ok' AND NOT $queued
               AND (NOT is_batch OR bool_and(is_batch) FILTER (outcome = 'ok') OVER ()) AS is_timed
    FROM sent
), spans AS (
    -- From the first request's start to the last one's end. The time between two invocations is left out.
    SELECT max(epoch(started_at) + coalesce(latency_ms, 0) / 1000) - min(epoch(started_at)) AS seconds
    FROM sized WHERE is_paced GROUP BY run_id
), latencies AS (
    SELECT list(latency_ms ORDER BY latency_ms) AS sorted, count(*) AS n FROM sized WHERE is_timed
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
    SELECT count(*) AS requests, count(*) FILTER (outcome = 'ok' AND is_paced) AS replies,
           count(*) FILTER (outcome NOT IN ('ok', 'rate_limited')) AS request_errors,
           avg((outcome = 'rate_limited')::INTEGER) AS rate_limited_share,
           quantile_cont(latency_ms, 0.5) FILTER (is_timed) AS p50_ms,
           quantile_cont(latency_ms, 0.95) FILTER (is_timed) AS p95_ms,
           quantile_cont(latency_ms, 0.99) FILTER (is_timed) AS p99_ms,
           coalesce(sum(cost_usd), 0) AS cost_usd, mode(account) AS account,
           if(bool_or(is_batch AND is_timed), 'batch', 'query') AS latency_of
    FROM sized
), (
    SELECT count(*) AS paced FROM mine
    WHERE status <> 'failed' AND query_id IN (SELECT unnest(query_ids) FROM sized WHERE is_paced)
), (
    SELECT left(mode(message), 200) AS error FROM errors SEMI JOIN mine USING (query_id)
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
