-- The domains that answer boxes and AI overviews cite, snapshot by snapshot.
-- `searches` cite the domain in either; `share_pct` is their part of the snapshot's searches that have either.
-- `also_ranked` of them have the domain among their hits too, and `from_cache` of them were bought before
-- that snapshot's run. Duplicate rows count once.
WITH snapshots AS (
    SELECT snapshot, min(coalesce(started_at, finished_at)) AS started
    FROM (SELECT *, '' AS snapshot FROM (FROM runs UNION ALL BY NAME FROM queries))
    GROUP BY snapshot
), searches AS (
    SELECT snapshot, query_id, query, source
    FROM (SELECT *, '' AS snapshot FROM queries)
    WHERE status <> 'failed'
    QUALIFY 1 = row_number() OVER (PARTITION BY snapshot, search_key ORDER BY source = 'duplicate', query_id)
), cited AS (
    SELECT snapshot, query_id, query, source, domain, min(url) AS url,
           bool_or(kind = 'answer_box') AS in_box, bool_or(kind <> 'answer_box') AS in_overview
    FROM (SELECT *, '' AS snapshot FROM features) JOIN searches USING (snapshot, query_id)
    WHERE kind IN ('answer_box', 'ai_overview', 'ai_overview_source')
    GROUP BY ALL
), totals AS (
    SELECT snapshot, count(DISTINCT query_id) AS with_either FROM cited GROUP BY snapshot
), ranked AS (
    SELECT DISTINCT snapshot, query_id, domain, true AS is_ranked
    FROM (SELECT *, '' AS snapshot FROM results) SEMI JOIN cited USING (snapshot, query_id, domain)
)
SELECT nullif(snapshot, '') AS snapshot,
       domain,
       count(*) AS searches,
       round(100 * count(*) / with_either, 1) AS share_pct,
       count(*) FILTER (in_box) AS answer_boxes,
       count(*) FILTER (in_overview) AS ai_overviews,
       count(is_ranked) AS also_ranked,
       count(*) FILTER (source = 'cache') AS from_cache,
       min(query) AS example_query,
       arg_min(url, (query, url)) AS example_url
FROM cited
JOIN totals USING (snapshot)
JOIN snapshots USING (snapshot)
LEFT JOIN ranked USING (snapshot, query_id, domain)
WHERE domain IS NOT NULL
GROUP BY cited.snapshot, started, domain, with_either
ORDER BY started, length(cited.snapshot), cited.snapshot, count(*) DESC, domain;
