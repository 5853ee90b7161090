-- Spend by provider and tenant. The rows add up to all that the folder has spent.
-- A batch's cost is split evenly among its rows. `uncertain_usd` is the part that was charged for timeouts
-- and interrupted requests, which the provider may not have billed. A row that is still pending has no
-- recorded tenant, so what it has cost stands under '(pending)'. `search_usd` includes probes and polls.
WITH shares AS (
    SELECT unnest(CASE WHEN len(query_ids) > 0 THEN query_ids ELSE [NULL] END) AS query_id,
           snapshot,
           provider,
           purpose,
           possibly_billed,
           cost_usd / greatest(len(query_ids), 1) AS usd
    FROM (SELECT *, '' AS snapshot FROM attempts)
)
SELECT shares.provider,
       CASE WHEN shares.query_id IS NOT NULL AND queries.query_id IS NULL THEN '(pending)'
            ELSE coalesce(queries.tenant, '(none)') END AS tenant,
       count(DISTINCT (shares.snapshot, shares.query_id))
           FILTER (purpose = 'search' AND shares.query_id IS NOT NULL) AS queries,
       round(coalesce(sum(usd) FILTER (purpose NOT IN ('page', 'ask')), 0), 6) AS search_usd,
       round(coalesce(sum(usd) FILTER (purpose = 'page'), 0), 6) AS pages_usd,
       round(coalesce(sum(usd) FILTER (possibly_billed), 0), 6) AS uncertain_usd,
       round(sum(usd), 6) AS cost_usd,
       round(coalesce(sum(usd) FILTER (purpose = 'ask'), 0), 6) AS ask_usd
FROM shares LEFT JOIN (SELECT *, '' AS snapshot FROM queries) queries USING (snapshot, query_id)
GROUP BY 1, 2
ORDER BY 7 DESC, 1, 2;
