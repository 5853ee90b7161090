-- Hits that rose, fell, appeared or vanished since an earlier run of the same queries.
-- :other  The earlier folder (--other). Required.
-- :domain  Show only these domains, paths or URLs, with commas between. By default, all.
-- Only searches that both runs answered are compared, and a hit is new or gone only within the depth that
-- both reach, and not where it may be behind a link whose address Google hid. They must have the same
-- provider, unless the folders have none in common. A rank is the provider's own position, or 1 for a
-- featured snippet. A reused answer that is no newer than the earlier run's shows nothing, so it gets one row
-- whose `change` is 'cached'.
-- In plain DuckDB: ATTACH 'old/results.duckdb' AS old; SET VARIABLE other = 'old';
-- Without that, the run is compared with itself and nothing has changed.
WITH earlier AS (
    FROM query_table(coalesce(getvariable('other') || '.', '') || 'views.searches') WHERE answered
), pairs AS (
    SELECT later.snapshot, later.snapshot_no, later.query_id, later.query, later.provider, later.location, later.device,
           earlier.snapshot AS earlier_snapshot, earlier.query_id AS earlier_id,
           least(later.depth, earlier.depth) AS depth,
           later.reused AND coalesce(later.fetched_at <= earlier.fetched_by, true)
               AND (later.query_id, later.source, later.fetched_by)
                   <> (earlier.query_id, earlier.source, earlier.fetched_by)
               AS cached
    FROM views.searches later JOIN earlier USING (query_key)
    WHERE later.answered
      AND (later.provider = earlier.provider OR NOT EXISTS (FROM views.searches SEMI JOIN earlier USING (provider)))
    QUALIFY 1 = row_number() OVER (
        PARTITION BY later.snapshot, later.query_id
        ORDER BY later.search <> earlier.search, earlier.snapshot_no DESC, earlier.query_id
    )
), ranks_before AS (
    SELECT pairs.snapshot, pairs.query_id, page, domain, position AS rank_before,
           (hits.snapshot, hits.query_id, url) IN (
               SELECT (snapshot, query_id, url)
               FROM query_table(coalesce(getvariable('other') || '.', '') || 'views.site_hits')
           ) AS was_tracked
    FROM pairs JOIN query_table(coalesce(getvariable('other') || '.', '') || 'views.ranked_pages') hits
        ON hits.snapshot = earlier_snapshot AND hits.query_id = earlier_id
    WHERE NOT cached AND page IS NOT NULL
), ranks_now AS (
    SELECT snapshot, query_id, page, domain, position AS rank_now,
           (snapshot, query_id, url) IN (SELECT (snapshot, query_id, url) FROM views.site_hits) AS is_tracked
    FROM views.ranked_pages JOIN pairs USING (snapshot, query_id)
    WHERE NOT cached AND page IS NOT NULL
), hidden AS (
    SELECT *, true AS is_later FROM views.hidden_hits
    UNION ALL
    SELECT pairs.snapshot, pairs.query_id, domain, position, false
    FROM pairs JOIN query_table(coalesce(getvariable('other') || '.', '') || 'views.hidden_hits') hits
        ON hits.snapshot = earlier_snapshot AND hits.query_id = earlier_id
), moved AS (
    FROM (FROM ranks_before FULL JOIN ranks_now USING (snapshot, query_id, page, domain)) pages
    WHERE rank_before IS DISTINCT FROM rank_now AND (getvariable('domain') IS NULL OR was_tracked OR is_tracked)
      AND NOT EXISTS (
          FROM hidden
          WHERE hidden.snapshot = pages.snapshot AND hidden.query_id = pages.query_id
            AND if(is_later, rank_now, rank_before) IS NULL AND coalesce(hidden.domain = pages.domain, true)
      )
)
SELECT query,
       provider,
       page AS url,
       CASE WHEN cached THEN 'cached'
            WHEN rank_before IS NULL THEN 'new'
            WHEN rank_now IS NULL THEN 'gone'
            WHEN rank_now < rank_before THEN 'up'
            ELSE 'down' END AS change,
       rank_before,
       rank_now,
       rank_before - rank_now AS places_gained,
       location,
       device,
       nullif(snapshot, '') AS snapshot
FROM pairs LEFT JOIN moved USING (snapshot, query_id)
WHERE cached OR places_gained IS NOT NULL OR coalesce(rank_before, rank_now) <= depth
ORDER BY query, provider, location, device, snapshot_no, query_id, rank_now NULLS LAST, rank_before;
