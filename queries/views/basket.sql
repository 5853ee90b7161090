-- The answers on which a trend is measured, so that it compares like with like.
--
-- Only fresh answers count, but for those in doubts.sql, and a search only at the least depth that it ever had.
-- The basket is the searches that one provider answered in every snapshot that has any fresh answer. Each
-- snapshot is then one `point`.
--
-- A list that drifts leaves few such searches. Where they are under half of the usual number, the trend is
-- chain-linked instead, as a price index is (linked.sql). A snapshot then has two points: on the searches
-- that it shares with the step before it, and on those that it shares with the step after. A search takes
-- part from its first fresh answer to its last, and keeps its last answer through a snapshot that has none.
--
-- With like_for_like=false, each snapshot is one point with all its answers, at their own depth.
CREATE TABLE basket AS
WITH method AS (
    SELECT coalesce(getvariable('like_for_like')::BOOLEAN, true) AS alike
), answers AS (
    SELECT snapshot, nth, query_id, search, provider, depth, source, alike
    FROM selected CROSS JOIN method
    WHERE if(alike, state = 'fresh' AND (snapshot, query_id) NOT IN (SELECT (snapshot, query_id) FROM doubts), answered)
), sizes AS (
    SELECT nth, count(*) AS size FROM answers GROUP BY nth
), followed AS (
    SELECT * REPLACE (if(alike, min(depth) OVER series, depth) AS depth),
           count(*) OVER series = (SELECT count(*) FROM sizes) AS always,
           nth > min(nth) OVER series AS has_earlier,
           lead(nth) OVER (series ORDER BY nth) AS next
    FROM answers
    WINDOW series AS (PARTITION BY search, provider)
), drift AS (
    SELECT count(*) > 2 AND 2 * (SELECT count(DISTINCT search) FROM followed WHERE always) < median(size) AS drifts
    FROM sizes
), spread AS (
    SELECT *, alike AND drifts AS linked,
           unnest(CASE WHEN linked THEN range(2 * nth + (NOT has_earlier)::INTEGER, coalesce(2 * next, 2 * nth + 1))
                       WHEN always OR NOT alike THEN [2 * nth] END) AS point
    FROM followed CROSS JOIN drift
)
SELECT point, snapshot, nth, query_id, search, depth, source, linked
FROM spread
WHERE point // 2 IN (SELECT nth FROM sizes);
