-- Each domain's share of the results pages, snapshot by snapshot, like with like.
-- :domain  Domains, paths or URLs, with commas between. By default, the domains with the largest shares.
-- :limit  How many domains to show when none is named. By default 25.
-- :volume  The list's column of search volumes, by which to weigh the shares.
-- :location  Count only searches from this place.
-- :device  Count only searches on this device.
-- :like_for_like  false gives each snapshot whole. By default, only what the snapshots have in common counts.
-- A hit earns 1 / position, and `share_pct` is the domain's part of all that a snapshot's hits earned.
-- Of the `answered` searches, `searches` found the domain. `top_3`, `top_10` and `mean_position` go by its
-- best position in each; a top that is deeper than `depth` is null. So is every figure of a snapshot that has
-- nothing to compare. views/trends.sql says which answers count, and explains the last columns.
WITH weighed AS (
    SELECT panel, snapshot, query_id, depth, if(getvariable('volume') IS NULL, 1, coalesce(volume, 0)) AS weight
    FROM views.trend_answers LEFT JOIN views.volumes USING (snapshot, query_id)
), hits AS NOT MATERIALIZED (
    SELECT panel, query_id, snapshot, domain, position, weight / position AS earned
    FROM views.ranked_pages JOIN weighed USING (snapshot, query_id) WHERE position <= depth
), leaders AS (
    SELECT domain FROM hits WHERE getvariable('domain') IS NULL
    GROUP BY domain ORDER BY round(sum(earned), 6) DESC, domain
    LIMIT coalesce(getvariable('limit')::BIGINT, 25)
), shown AS (
    FROM leaders UNION ALL SELECT site FROM views.tracked_sites WHERE getvariable('domain') IS NOT NULL
), places AS (
    SELECT panel, domain, min(position) AS best, sum(earned) AS earned
    FROM (
        FROM hits SEMI JOIN leaders USING (domain)
        UNION ALL
        SELECT panel, query_id, snapshot, site, position, weight / position
        FROM views.site_hits JOIN weighed USING (snapshot, query_id)
        WHERE position <= depth AND getvariable('domain') IS NOT NULL
    )
    GROUP BY panel, domain, snapshot, query_id
), measured AS (
    SELECT panel, domain,
           unnest(['share', 'found', 'top_3', 'top_10', 'mean']) AS figure,
           unnest([
               coalesce(sum(earned) / nullif(all_earned, 0), 0), count(best) / size,
               count(*) FILTER (best <= 3) / size, count(*) FILTER (best <= 10) / size, avg(best)
           ]) AS value
    FROM views.trend_panels
    LEFT JOIN (SELECT panel, sum(earned) AS all_earned FROM hits GROUP BY panel) USING (panel)
    CROSS JOIN shown
    LEFT JOIN places USING (panel, domain)
    GROUP BY panel, domain, size, all_earned
)
SELECT nullif(snapshot, '') AS snapshot,
       domain,
       round(100 * figures['share'], 2) AS share_pct,
       round(answered * figures['found'])::BIGINT AS searches,
       if(depth >= 3, round(answered * figures['top_3'])::BIGINT, NULL) AS top_3,
       if(depth >= 10, round(answered * figures['top_10'])::BIGINT, NULL) AS top_10,
       if(figures['found'] > 0, round(figures['mean'], 2), NULL) AS mean_position,
       answered, from_cache, depth, added, dropped, left_out, linked
FROM views.trend_coverage CROSS JOIN shown LEFT JOIN views.chain_linked('measured') USING (snapshot_no, domain)
ORDER BY snapshot_no, share_pct DESC, domain;
