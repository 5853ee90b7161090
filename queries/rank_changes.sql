-- Hits that rose, fell, appeared or vanished since an earlier run of the same queries.
-- :other  The earlier folder (--other). Required.
-- :domain  Show only these domains, with commas between, and their subdomains. By default, all.
-- Only queries that both runs answered are compared, and a rank is the provider's own position. Queries are
-- matched by their text, place, device, country and language. Where that leaves a choice, the same search
-- wins, then the same provider, then the latest. A reused answer that is no newer than the earlier run's
-- shows nothing, so it gets one row whose `change` is 'cached'.
-- In plain DuckDB: ATTACH 'old/results.duckdb' AS old; SET VARIABLE other = 'old';
-- Without that, the run is compared with itself and nothing has changed.
WITH earlier AS (
    SELECT snapshot, query_id, query, provider, search_key, country, language, location, device, run_id,
           finished_at,
           -- Format 1 has no `fetched_at`. Its answers reached the cache at about the time that they finished.
           coalesce(fetched_at, finished_at + INTERVAL 1 MINUTE) AS fetched_by
    FROM (SELECT *, '' AS snapshot FROM query_table(coalesce(getvariable('other') || '.', '') || 'queries'))
    WHERE status <> 'failed'
    QUALIFY 1 = row_number() OVER (
        PARTITION BY query, provider, search_key ORDER BY finished_at DESC, source = 'duplicate', query_id
    )
), pairs AS (
    SELECT later.snapshot, later.query_id, later.query, later.provider, later.location, later.device,
           later.finished_at, earlier.snapshot AS earlier_snapshot, earlier.query_id AS earlier_id,
           later.source <> 'provider' AND coalesce(later.fetched_at <= fetched_by, true)
               AND (later.run_id, later.finished_at) <> (earlier.run_id, earlier.finished_at) AS cached
    FROM (SELECT *, '' AS snapshot FROM queries) later JOIN earlier
        ON later.query = earlier.query
        AND later.location IS NOT DISTINCT FROM earlier.location
        AND later.device IS NOT DISTINCT FROM earlier.device
    WHERE later.status <> 'failed' AND later.source <> 'duplicate'
      AND coalesce(later.country = earlier.country, true)  -- format 1 has neither
      AND coalesce(later.language = earlier.language, true)
    QUALIFY 1 = row_number() OVER (
        PARTITION BY later.snapshot, later.query_id
        ORDER BY later.search_key <> earlier.search_key, later.provider <> earlier.provider,
                 later.query_id <> earlier.query_id, earlier.finished_at DESC, earlier.query_id
    )
), ranks_before AS (
    SELECT pairs.snapshot, pairs.query_id, canonical_url, domain, coalesce(position, rank) AS rank_before
    FROM pairs JOIN (
        SELECT *, '' AS snapshot FROM query_table(coalesce(getvariable('other') || '.', '') || 'results')
    ) hits ON hits.snapshot = earlier_snapshot AND hits.query_id = earlier_id
    WHERE NOT cached
), ranks_now AS (
    SELECT snapshot, query_id, canonical_url, domain, coalesce(position, rank) AS rank_now
    FROM (SELECT *, '' AS snapshot FROM results) JOIN pairs USING (snapshot, query_id)
    WHERE NOT cached
), target AS (
    SELECT regexp_extract(lower(trim(site)), '^(?:https?://)?(?:www\.|\*\.)?([^/:]*)', 1) AS wanted
    FROM unnest(string_split(getvariable('domain')::VARCHAR, ',')) asked(site)
), moved AS (
    FROM ranks_before FULL JOIN ranks_now USING (snapshot, query_id, canonical_url, domain)
    WHERE rank_before IS DISTINCT FROM rank_now
      AND (getvariable('domain') IS NULL OR EXISTS (FROM target WHERE ends_with('.' || domain, '.' || wanted)))
)
SELECT query,
       provider,
       canonical_url AS url,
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
WHERE cached OR url IS NOT NULL
ORDER BY query, provider, location, device, finished_at, query_id, rank_now NULLS LAST, rank_before;
