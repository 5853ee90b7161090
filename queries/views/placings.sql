-- Every page that holds a position: the hits, and a featured snippet (an answer box with a link) at position
-- 1. The hits keep the provider's own positions. A page that is both counts once, as the snippet.
-- A hidden hit counts for its domain, where that is known, and has no `url` or `page`.
CREATE VIEW placings AS
WITH snippets AS (
    SELECT snapshot, query_id, domain, url, split_part(url, '#', 1) AS page
    FROM (SELECT *, '' AS snapshot FROM features)
    WHERE kind = 'answer_box' AND position = 1 AND domain IS NOT NULL
)
SELECT snapshot, query_id, domain, url, page, 1 AS position, true AS featured FROM snippets
UNION ALL
SELECT hits.snapshot, hits.query_id, hits.domain, hits.url, canonical_url, coalesce(position, rank), false
FROM (SELECT *, '' AS snapshot FROM results) hits
LEFT JOIN snippets USING (snapshot, query_id)
WHERE page IS NULL OR page NOT IN (canonical_url, split_part(hits.url, '#', 1))
UNION ALL
SELECT snapshot, query_id, domain, NULL, NULL, position, false FROM hidden_hits WHERE domain IS NOT NULL;
