-- How far providers agree, over the queries that both of a pair answered.
-- :other  A second folder (--other), whose providers are listed as 'other:NAME'.
-- Queries are matched by their text, place, device, country and language, and never across a glob's
-- snapshots. An overlap is the mean, over those queries, of what both found divided by what either found; two
-- empty answers are left out of it.
-- In plain DuckDB: ATTACH 'old/results.duckdb' AS old; SET VARIABLE other = 'old';
WITH compared AS (
    SELECT is_other, snapshot, provider, query_key, min(query_id) AS query_id
    FROM (
        SELECT false AS is_other, snapshot, provider, query_key, query_id FROM views.searches WHERE answered
        UNION ALL
        SELECT true, snapshot, 'other:' || provider, query_key, query_id
        FROM query_table(coalesce(getvariable('other') || '.', '') || 'views.searches')
        WHERE answered AND getvariable('other') IS NOT NULL
    )
    GROUP BY is_other, snapshot, provider, query_key
    QUALIFY count(*) OVER (PARTITION BY query_key) > 1
), hits AS (
    SELECT false AS is_other, snapshot, query_id, rank, canonical_url, domain
    FROM (SELECT *, '' AS snapshot FROM results)
    UNION ALL
    SELECT true, snapshot, query_id, rank, canonical_url, domain
    FROM (SELECT *, '' AS snapshot FROM query_table(coalesce(getvariable('other') || '.', '') || 'results'))
    WHERE getvariable('other') IS NOT NULL
), answers AS (
    -- Lists of hashes take a tenth of the memory that lists of URLs would.
    SELECT is_other, snapshot, provider, query_key,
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
    FROM answers a JOIN answers b USING (query_key)
    WHERE a.is_other < b.is_other OR (a.is_other = b.is_other AND a.snapshot = b.snapshot AND a.provider < b.provider)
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
