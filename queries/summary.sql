-- The whole folder in one row: outcomes, hits, requests, 429s and spend.
-- Spend comes from `attempts`, so it includes pages, and timeouts of rows that are still pending.
SELECT *
FROM (
    SELECT count(*) AS queries,
           count(*) FILTER (status = 'ok') AS ok,
           count(*) FILTER (status = 'empty') AS empty,
           count(*) FILTER (status = 'failed') AS failed,
           count(*) FILTER (source <> 'provider') AS reused,
           coalesce(sum(result_count), 0)::BIGINT AS results
    FROM queries
), (
    SELECT count(*) AS requests,
           count(*) FILTER (outcome = 'rate_limited') AS rate_limited,
           round(coalesce(sum(cost_usd), 0), 6) AS cost_usd
    FROM attempts
), (
    SELECT round(coalesce(sum(saved_usd), 0), 6) AS saved_usd FROM queries
);
