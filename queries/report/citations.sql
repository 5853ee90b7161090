-- The domains that the latest snapshot's answer boxes and AI overviews cite. ../citations.sql has the trend.
WITH cited AS (
    SELECT query_id, query, domain, kind = 'answer_box' AS in_box
    FROM latest JOIN (SELECT *, '' AS snapshot FROM features) USING (snapshot, query_id)
    WHERE source <> 'duplicate' AND kind IN ('answer_box', 'ai_overview', 'ai_overview_source')
      AND coalesce(title, text, url) IS NOT NULL
)
SELECT domain, count(DISTINCT query_id) AS searches,
       round(100 * searches / (SELECT count(DISTINCT query_id) FROM cited), 1) AS share_pct,
       count(DISTINCT query_id) FILTER (in_box) AS answer_boxes,
       count(DISTINCT query_id) FILTER (NOT in_box) AS ai_overviews, min(query) AS example_query
FROM cited WHERE domain IS NOT NULL GROUP BY domain ORDER BY searches DESC, domain;
