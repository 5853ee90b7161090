-- What dedup and the cache saved: rows by the source of their answer.
-- `saved_usd` is what those rows would have cost had they been sent.
SELECT source,
       count(*) AS queries,
       round(100 * count(*) / sum(count(*)) OVER (), 1) AS share_pct,
       round(coalesce(sum(cost_usd), 0), 6) AS cost_usd,
       round(coalesce(sum(saved_usd), 0), 6) AS saved_usd
FROM queries
GROUP BY source
ORDER BY count(*) DESC, source;
