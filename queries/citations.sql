-- The domains that answer boxes and AI overviews cite, snapshot by snapshot, like with like.
-- :like_for_like  false gives each snapshot whole. By default, only what the snapshots have in common counts.
-- `searches` cite the domain in either; `share_pct` is their part of the snapshot's searches that have
-- either. `also_ranked` of them have the domain among their hits too, and `from_cache` of them were bought
-- before that snapshot's run. views/trends.sql says which answers count, and explains the last columns.
WITH cited AS (
    SELECT panel, snapshot, query_id, query, trend_answers.source, trend_answers.depth, domain, min(url) AS url,
           bool_or(kind = 'answer_box') AS in_box, bool_or(kind <> 'answer_box') AS in_overview
    FROM (SELECT *, '' AS snapshot FROM features)
    JOIN views.trend_answers USING (snapshot, query_id) JOIN views.searches USING (snapshot, query_id)
    WHERE kind IN ('answer_box', 'ai_overview', 'ai_overview_source')
      AND coalesce(title, text, url) IS NOT NULL  -- what an overview that was not loaded cites is not known
    GROUP BY ALL
), ranked AS (
    SELECT snapshot, query_id, domain, min(coalesce(position, rank)) AS best
    FROM (SELECT *, '' AS snapshot FROM results) SEMI JOIN cited USING (snapshot, query_id, domain)
    GROUP BY ALL
), examples AS (
    SELECT domain, min(query) AS example_query, arg_min(url, (query, url)) AS example_url
    FROM cited WHERE domain IS NOT NULL GROUP BY domain
), measured AS (
    SELECT panel, domain,
           unnest(['cited', 'share', 'boxes', 'overviews', 'ranked', 'cached']) AS figure,
           unnest([
               count(url) / size, coalesce(count(url) / with_either, 0), count(*) FILTER (in_box) / size,
               count(*) FILTER (in_overview) / size, count(*) FILTER (best <= depth) / size,
               count(*) FILTER (source = 'cache') / size
           ]) AS value
    FROM views.trend_panels
    LEFT JOIN (SELECT panel, count(DISTINCT (snapshot, query_id)) AS with_either FROM cited GROUP BY panel)
        USING (panel)
    CROSS JOIN examples
    LEFT JOIN (FROM cited LEFT JOIN ranked USING (snapshot, query_id, domain)) USING (panel, domain)
    GROUP BY panel, domain, size, with_either
)
SELECT nullif(snapshot, '') AS snapshot,
       domain,
       round(answered * figures['cited'])::BIGINT AS searches,
       round(100 * figures['share'], 1) AS share_pct,
       round(answered * figures['boxes'])::BIGINT AS answer_boxes,
       round(answered * figures['overviews'])::BIGINT AS ai_overviews,
       round(answered * figures['ranked'])::BIGINT AS also_ranked,
       round(answered * figures['cached'])::BIGINT AS from_cache,
       coalesce(own.example_query, examples.example_query) AS example_query,
       coalesce(own.example_url, examples.example_url) AS example_url,
       added, dropped, left_out, linked
FROM views.chain_linked('measured') JOIN views.trend_coverage USING (snapshot_no) JOIN examples USING (domain)
LEFT JOIN (
    SELECT snapshot, domain, min(query) AS example_query, arg_min(url, (query, url)) AS example_url
    FROM cited GROUP BY ALL
) own USING (snapshot, domain)
WHERE round(answered * figures['cited']) > 0
ORDER BY snapshot_no, searches DESC, domain;
