-- Each domain's share of the results pages, snapshot by snapshot.
-- :domain  Domains, with commas between; subdomains count too. By default, those with the largest shares.
-- :limit  How many domains to show when none is named. By default 25.
-- :location  Count only searches from this place.
-- :device  Count only searches on this device.
-- A hit earns 1 / position, and `share_pct` is the domain's part of all that a snapshot's hits earned.
-- `searches` found the domain; `top_3`, `top_10` and `mean_position` go by its best position in each.
-- A share is of the `answered` searches, so compare two only where those are alike. `from_cache` of them
-- were bought before that snapshot's run. Duplicate rows count once.
WITH wanted AS (
    SELECT DISTINCT coalesce(
        nullif(regexp_extract(trim(site), '^(?:https?://)?(?:www\.|\*\.)?([\w:.-]*\w)\.?/?$', 1), ''),
        error('"' || site || '" is not a domain. Write domain=a.org,b.org, with no path, and in ASCII (xn--).')
    ) AS domain
    FROM unnest(string_split(lower(getvariable('domain')::VARCHAR), ',')) asked(site)
), snapshots AS (
    SELECT snapshot, min(coalesce(started_at, finished_at)) AS started
    FROM (SELECT *, '' AS snapshot FROM (FROM runs UNION ALL BY NAME FROM queries))
    GROUP BY snapshot
), searches AS (
    SELECT snapshot, arg_min(query_id, (source = 'duplicate', query_id)) AS query_id,
           bool_or(source = 'cache') AS cached
    FROM (SELECT *, '' AS snapshot FROM queries)
    WHERE status <> 'failed'
      AND (getvariable('location') IS NULL OR lower(location) = lower(getvariable('location')::VARCHAR))
      AND (getvariable('device') IS NULL OR device = lower(getvariable('device')::VARCHAR))
    GROUP BY snapshot, search_key
), hits AS NOT MATERIALIZED (
    SELECT snapshot, query_id, domain, coalesce(position, rank) AS position
    FROM (SELECT *, '' AS snapshot FROM results) SEMI JOIN searches USING (snapshot, query_id)
), totals AS (
    FROM (SELECT snapshot, count(*) AS answered, count(*) FILTER (cached) AS from_cache FROM searches GROUP BY 1)
    LEFT JOIN (SELECT snapshot, sum(1 / position) AS all_points FROM hits GROUP BY 1) USING (snapshot)
), leaders AS (
    SELECT domain FROM hits WHERE getvariable('domain') IS NULL
    GROUP BY domain ORDER BY round(sum(1 / position), 6) DESC, domain
    LIMIT coalesce(getvariable('limit')::BIGINT, 25)
), places AS (
    SELECT snapshot, domain, query_id, min(position) AS best, sum(1 / position) AS points
    FROM (
        FROM hits SEMI JOIN leaders USING (domain)
        UNION ALL
        SELECT snapshot, query_id, wanted.domain, position
        FROM hits JOIN wanted ON ends_with('.' || hits.domain, '.' || wanted.domain)
    )
    GROUP BY ALL
)
SELECT nullif(snapshot, '') AS snapshot,
       domain,
       round(coalesce(100 * sum(points) / all_points, 0), 2) AS share_pct,
       count(best) AS searches,
       count(*) FILTER (best <= 3) AS top_3,
       count(*) FILTER (best <= 10) AS top_10,
       round(avg(best), 2) AS mean_position,
       answered,
       from_cache
FROM totals JOIN snapshots USING (snapshot)
CROSS JOIN (FROM wanted UNION ALL FROM leaders)
LEFT JOIN places USING (snapshot, domain)
GROUP BY totals.snapshot, started, domain, all_points, answered, from_cache
ORDER BY started, length(totals.snapshot), totals.snapshot, share_pct DESC, domain;
