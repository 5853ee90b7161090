-- How far providers agree, over the queries that both of a pair answered.
-- :other  A second folder (--other), whose providers are listed as 'other:NAME'.
-- Queries are matched by their text, place, device, country and language, and never across a glob's snapshots.
-- An overlap is the mean, over those queries, of what both found divided by what either found; two empty
-- answers are left out of it.
-- In plain DuckDB: ATTACH 'old/results.duckdb' AS old; SET VARIABLE other = 'old';
WITH answered AS (
    SELECT false AS is_other, snapshot, provider, query, location, device, country, language, query_id
    FROM (SELECT *, '' AS snapshot FROM queries)
    WHERE status <> 'failed'
    UNION ALL
    SELECT true, snapshot, 'other:' || provider, query, location, device, country, language, query_id
    FROM (SELECT *, '' AS snapshot FROM query_table(coalesce(getvariable('other') || '.', '') || 'queries'))
    WHERE status <> 'failed' AND getvariable('other') IS NOT NULL
), compared AS (
    SELECT is_other, snapshot, provider, query, location, device, country, language, min(query_id) AS query_id
    FROM answered
    GROUP BY is_other, snapshot, provider, query, location, device, country, language
    QUALIFY count(*) OVER (PARTITION BY query) > 1
), hits AS (
    SELECT false AS is_other, snapshot, query_id, rank, canonical_url, domain
    FROM (SELECT *, '' AS snapshot FROM results)
    UNION ALL
    SELECT true, snapshot, query_id, rank, canonical_url, domain
    FROM (SELECT *, '' AS snapshot FROM query_table(coalesce(getvariable('other') || '.', '') || 'results'))
    WHERE getvariable('other') IS NOT NULL
), answers AS (
    -- Lists of hashes take a tenth of the memory that lists of URLs would.
    SELECT is_other, snapshot, provider, query, location, device, country, language,
           list_distinct(list(CASE WHEN rank > 0 THEN hash(canonical_url) END)) AS urls,
           list_distinct(list(CASE WHEN rank > 0 THEN hash(domain) END)) AS domains,
           arg_min(canonical_url, rank) AS top_url
    FROM compared LEFT JOIN hits USING (is_other, snapshot, query_id)
    GROUP BY ALL
), pairs AS (
    SELECT a.provider AS provider_a,
           b.provider AS provider_b,
           len(list_intersect(a.urls, b.urls)) AS shared,
           shared / nullif(len(list_distinct(a.urls || b.urls)), 0) AS url_overlap,
           len(list_intersect(a.domains, b.domains))
               / nullif(len(list_distinct(a.domains || b.domains)), 0) AS domain_overlap,
           a.top_url = b.top_url AS same_top
    FROM answers a JOIN answers b
        ON a.query = b.query AND a.location IS NOT DISTINCT FROM b.location AND a.device IS NOT DISTINCT FROM b.device
    WHERE coalesce(a.country = b.country, true) AND coalesce(a.language = b.language, true)  -- format 1 has neither
      AND (a.is_other < b.is_other OR (a.is_other = b.is_other AND a.snapshot = b.snapshot AND a.provider < b.provider))
)
SELECT provider_a,
       provider_b,
       count(*) AS queries,
       round(avg(shared), 2) AS mean_shared_urls,
       round(100 * avg(url_overlap), 1) AS url_overlap_pct,
       round(100 * avg(domain_overlap), 1) AS domain_overlap_pct,
       round(100 * count(*) FILTER (same_top) / count(*), 1) AS same_top_hit_pct
FROM pairs
GROUP BY provider_a, provider_b
ORDER BY provider_a, provider_b;
