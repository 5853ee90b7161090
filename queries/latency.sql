-- Latency percentiles of answered requests, by provider.
-- Refusals are left out, since they are quick and would flatter the figures. The wait for a permit comes
-- before the request and is not part of its latency.
SELECT provider,
       purpose,
       count(*) AS requests,
       round(quantile_cont(latency_ms, 0.50), 1) AS p50_ms,
       round(quantile_cont(latency_ms, 0.95), 1) AS p95_ms,
       round(quantile_cont(latency_ms, 0.99), 1) AS p99_ms,
       round(max(latency_ms), 1) AS max_ms,
       round(avg(waited_ms), 1) AS mean_wait_ms
FROM attempts
WHERE outcome = 'ok'
GROUP BY provider, purpose
ORDER BY purpose DESC, provider;
