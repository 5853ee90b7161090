-- Hits that rose, fell, appeared or vanished since an earlier run of the same queries.
-- :other  The earlier folder (--other). Required.
-- :domain  Show only this domain and its subdomains. By default, all.
-- Only queries that both runs answered are compared. They are matched by their text; where that leaves a
-- choice, the row with the same query_id wins, then the one from the same provider.
-- In plain DuckDB: ATTACH 'old/results.duckdb' AS old; SET VARIABLE other = 'old';
-- Without that, the run is compared with itself and nothing has changed.
WITH earlier AS (
    SELECT query, provider, arg_min(query_id, (source = 'duplicate', query_id)) AS query_id
    FROM query_table(coalesce(getvariable('other') || '.', '') || 'queries')
    WHERE status <> 'failed'
    GROUP BY query, provider, search_key
), pairs AS (
    SELECT later.query, later.provider, later.query_id, earlier.query_id AS earlier_id
    FROM queries later JOIN earlier USING (query)
    WHERE later.status <> 'failed' AND later.source <> 'duplicate'
    QUALIFY 1 = row_number() OVER (
        PARTITION BY later.query_id
        ORDER BY later.query_id <> earlier.query_id, later.provider <> earlier.provider, earlier.query_id
    )
), ranks_before AS (
    SELECT pairs.query_id, canonical_url, domain, rank AS rank_before
    FROM pairs JOIN query_table(coalesce(getvariable('other') || '.', '') || 'results') hits
        ON hits.query_id = earlier_id
), ranks_now AS (
    SELECT query_id, canonical_url, domain, rank AS rank_now FROM results SEMI JOIN pairs USING (query_id)
), target AS (
    SELECT regexp_extract(
        lower(trim(getvariable('domain')::VARCHAR)), '^(?:https?://)?(?:www\.|\*\.)?([^/:]*)', 1
    ) AS wanted
)
SELECT query,
       provider,
       canonical_url AS url,
       CASE WHEN rank_before IS NULL THEN 'new'
            WHEN rank_now IS NULL THEN 'gone'
            WHEN rank_now < rank_before THEN 'up'
            ELSE 'down' END AS change,
       rank_before,
       rank_now,
       rank_before - rank_now AS places_gained
FROM ranks_before FULL JOIN ranks_now USING (query_id, canonical_url, domain) JOIN pairs USING (query_id), target
WHERE rank_before IS DISTINCT FROM rank_now
  AND (wanted IS NULL OR domain = wanted OR ends_with(domain, '.' || wanted))
ORDER BY query, provider, query_id, rank_now NULLS LAST, rank_before;
