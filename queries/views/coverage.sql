-- What each snapshot's figures rest on, and what they leave out.
-- `added` and `dropped` compare its list with the one before. `compared` of its own answers are in the
-- basket. Counts are out of `answered` searches, which are the anchor's where the trend is linked. `depth` is
-- the least.
CREATE TABLE coverage AS
WITH lists AS (
    SELECT nth, count(*) AS listed, count(*) FILTER (stayed) AS kept,
           count(*) FILTER (state = 'fresh') AS fresh, count(*) FILTER (state = 'cached') AS cached,
           count(*) FILTER (state = 'failed') AS failed, count(*) FILTER (state = 'pending') AS pending
    FROM (SELECT nth, state, lag(nth) OVER (PARTITION BY search ORDER BY nth) = nth - 1 AS stayed FROM selected)
    GROUP BY nth
), used AS (
    SELECT nth, count(DISTINCT search) AS compared, count(DISTINCT search) FILTER (source = 'cache') AS from_cache,
           min(depth) AS depth, bool_or(linked) AS linked
    FROM basket GROUP BY nth
)
SELECT snapshot, nth, started, listed, fresh, cached, failed, pending,
       if(nth > 1, listed - kept, 0) AS added,
       if(nth > 1, coalesce(lag(listed) OVER (ORDER BY nth), 0) - kept, 0) AS dropped,
       coalesce(compared, 0) AS compared,
       listed - coalesce(compared, 0) AS left_out,
       coalesce(from_cache, 0) AS from_cache,
       if(linked, (SELECT size FROM points WHERE anchor), coalesce(compared, 0)) AS answered,
       if(linked, min(depth) OVER (), depth) AS depth,
       coalesce(linked, false) AS linked
FROM snapshots JOIN lists USING (nth) LEFT JOIN used USING (nth);
