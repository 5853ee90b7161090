-- The domains that are found for the most queries.
-- :limit  How many domains to show. By default 25.
-- Duplicate rows are left out, so that repeating a query does not promote its hits. A rank is the provider's
-- own position, or 1 for a featured snippet. Over several snapshots, a query counts once in each.
WITH answered AS (
    SELECT snapshot, query_id FROM (SELECT *, '' AS snapshot FROM queries)
    WHERE source <> 'duplicate' AND status <> 'failed'
), places AS (
    SELECT domain, count(*) AS hits, min(position) AS best_rank
    FROM views.ranked_pages SEMI JOIN answered USING (snapshot, query_id)
    GROUP BY domain, snapshot, query_id
)
SELECT domain,
       count(*) AS queries,
       round(100 * count(*) / (SELECT count(*) FROM answered), 1) AS share_pct,
       sum(hits)::BIGINT AS hits,
       count(*) FILTER (best_rank = 1) AS first_places,
       round(avg(best_rank), 2) AS mean_best_rank
FROM places
GROUP BY domain
ORDER BY count(*) DESC, mean_best_rank, domain
LIMIT coalesce(getvariable('limit')::BIGINT, 25);
