-- How a trend compares like with like.
--
-- A figure, such as a mean position, is measured on a panel: the answers to a set of searches at one snapshot.
--   1. trend_answers puts answers into panels.
--   2. An analysis, such as ../share_of_voice.sql, measures its figures on each panel.
--   3. chain_linked turns the panels' figures into one for each snapshot.
--
-- Usually each snapshot has one panel, of the searches that all snapshots answered, and step 3 changes nothing.
-- A list that drifts leaves few such searches. Where they are under half of a usual snapshot's, the trend is
-- chain-linked, as a price index is. Each snapshot then has two panels: a backward one, of the searches that
-- it shares with the snapshot before, and a forward one, of those that it shares with the next.
--
--                   week 1    week 2              week 3
--   list            a b       a b c               b c
--   panel           forward   backward  forward   backward
--   its searches    a b       a b       b c       b c
--   mean position   7         6         4         3
--   linked          5         4                   3
--
-- 7 to 6 and 4 to 3 are real moves. 6 to 4 is only a change of list, so it is taken out.

-- The searches that the parameters `location` and `device` leave.
CREATE VIEW views.selected_searches AS
FROM views.searches
WHERE (getvariable('location') IS NULL OR lower(location) = lower(getvariable('location')::VARCHAR))
  AND (getvariable('device') IS NULL OR device = lower(getvariable('device')::VARCHAR));

-- The answers in each panel. Snapshot n has the panel 2n, and 2n + 1 is its forward one.
-- With like_for_like=false, each snapshot is one panel of all its answers, at their own depth.
CREATE TABLE views.trend_answers AS
WITH usable AS (
    SELECT snapshot, snapshot_no, query_id, search, provider, depth, source,
           coalesce(getvariable('like_for_like')::BOOLEAN, true) AS like_for_like
    FROM views.selected_searches
    WHERE if(like_for_like,
             state = 'fresh' AND (snapshot, query_id) NOT IN (SELECT (snapshot, query_id) FROM views.unclear_answers),
             answered)
), sizes AS (
    SELECT snapshot_no, count(*) AS size FROM usable GROUP BY snapshot_no
), listed AS (
    SELECT search, min(snapshot_no) AS first_listed, max(snapshot_no) AS last_listed
    FROM views.selected_searches GROUP BY search
), followed AS (
    -- A search is compared only with the same provider's answers, and only to the least depth of those. Such a
    -- history runs for as long as the search is listed, unless another provider's comes before or after it.
    SELECT * REPLACE (if(like_for_like, min(depth) OVER history, depth) AS depth),
           count(*) OVER history = (SELECT count(*) FROM sizes) AS in_every_snapshot,
           min(snapshot_no) OVER history AS first_answered,
           max(snapshot_no) OVER history AS last_answered,
           if(first_answered = min(snapshot_no) OVER any_provider, first_listed, first_answered) AS first_no,
           if(last_answered = max(snapshot_no) OVER any_provider, last_listed, last_answered) AS last_no,
           lead(snapshot_no) OVER (history ORDER BY snapshot_no) AS next_no
    FROM usable JOIN listed USING (search)
    WINDOW history AS (PARTITION BY search, provider), any_provider AS (PARTITION BY search)
), drift AS (
    SELECT count(*) > 2 AND 2 * (SELECT count(DISTINCT search) FROM followed WHERE in_every_snapshot) < median(size)
           AS drifts
    FROM sizes
), carried AS (
    -- In a linked trend, an answer also stands for the snapshots of its history that lack one. Otherwise the
    -- few answers of a half-done week would speak for the whole list.
    SELECT *, like_for_like AND drifts AS linked,
           unnest(if(linked,
                     range(if(snapshot_no = first_answered, first_no, snapshot_no), coalesce(next_no, last_no + 1)),
                     [snapshot_no])) AS stands_for
    FROM followed CROSS JOIN drift
)
SELECT 2 * stands_for + forward::INTEGER AS panel, snapshot, snapshot_no, query_id, search, depth, source, linked
FROM carried CROSS JOIN (VALUES (false), (true)) sides(forward)
WHERE stands_for IN (SELECT snapshot_no FROM sizes)
  AND CASE WHEN NOT linked THEN NOT forward AND (in_every_snapshot OR NOT like_for_like)
           WHEN forward THEN stands_for < last_no
           ELSE stands_for > first_no END;

-- The panels. A linked trend takes its level from the `base` panel: the latest backward one that has at least
-- half as many searches as any other. So a snapshot that has only just begun does not set the level.
CREATE TABLE views.trend_panels AS
SELECT *, panel = max(panel) FILTER (NOT forward AND 2 * size >= largest) OVER () AS base
FROM (
    SELECT panel, panel // 2 AS snapshot_no, panel % 2 = 1 AS forward, count(*) AS size, max(size) OVER () AS largest
    FROM views.trend_answers GROUP BY panel
);

-- Gives each snapshot's `figures` by name, for each domain. `measured` names a table of (domain, figure,
-- panel, value), with a row for every panel. The figure 'mean' is a position, and any other is a share from 0 to 1.
CREATE MACRO views.chain_linked(measured) AS TABLE
WITH filled AS (
    -- A mean of nothing is null. It takes its neighbour's value, so that the chain holds.
    SELECT domain, figure, panel, snapshot_no, forward, base,
           coalesce(last(value IGNORE NULLS) OVER (series ROWS UNBOUNDED PRECEDING),
                    first(value IGNORE NULLS) OVER (series ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)) AS value
    FROM query_table(measured) JOIN views.trend_panels USING (panel)
    WINDOW series AS (PARTITION BY domain, figure ORDER BY panel)
), jumps AS (
    -- Between a forward panel and the one before it, only the list has changed.
    SELECT *, if(forward, value - lag(value) OVER (PARTITION BY domain, figure ORDER BY panel), 0) AS jump
    FROM filled
), shifts AS (
    SELECT *, sum(coalesce(jump, 0)) OVER (PARTITION BY domain, figure ORDER BY panel) AS shift FROM jumps
), levelled AS (
    -- The rounding takes off the error of adding in different orders.
    SELECT *, round(value - shift + max(shift) FILTER (base) OVER (PARTITION BY domain, figure), 9) AS level
    FROM shifts
    QUALIFY panel = min(panel) OVER (PARTITION BY snapshot_no)
)
SELECT snapshot_no, domain,
       map(list(figure), list(CASE WHEN figure = 'mean' THEN if(level < 1, 1, level)
                                   ELSE least(greatest(level, 0), 1) END)) AS figures
FROM levelled GROUP BY ALL;

-- What each snapshot's figures rest on, and what they leave out.
--   added, dropped      its list, against the one before
--   compared, left_out  how many of its searches have an answer in a panel, and how many do not
--   answered            the number of searches that counts are out of: the base panel's, in a linked trend
--   depth               the least depth of any answer compared
CREATE TABLE views.trend_coverage AS
WITH lists AS (
    SELECT snapshot_no, count(*) AS listed, count(*) FILTER (stayed) AS kept,
           count(*) FILTER (state = 'fresh') AS fresh, count(*) FILTER (state = 'cached') AS cached,
           count(*) FILTER (state = 'failed') AS failed, count(*) FILTER (state = 'pending') AS pending
    FROM (
        SELECT *, lag(snapshot_no) OVER (PARTITION BY search ORDER BY snapshot_no) = snapshot_no - 1 AS stayed
        FROM views.selected_searches
    )
    GROUP BY snapshot_no
), used AS (
    SELECT snapshot_no, count(DISTINCT search) AS compared,
           count(DISTINCT search) FILTER (source = 'cache') AS from_cache,
           min(depth) AS depth, bool_or(linked) AS linked
    FROM views.trend_answers GROUP BY snapshot_no
)
SELECT snapshot, snapshot_no, started, listed, fresh, cached, failed, pending,
       if(snapshot_no > 1, listed - kept, 0) AS added,
       if(snapshot_no > 1, coalesce(lag(listed) OVER (ORDER BY snapshot_no), 0) - kept, 0) AS dropped,
       coalesce(compared, 0) AS compared,
       listed - coalesce(compared, 0) AS left_out,
       coalesce(from_cache, 0) AS from_cache,
       if(linked, (SELECT size FROM views.trend_panels WHERE base), coalesce(compared, 0)) AS answered,
       if(linked, min(depth) OVER (), depth) AS depth,
       coalesce(linked, false) AS linked
FROM views.snapshots JOIN lists USING (snapshot_no) LEFT JOIN used USING (snapshot_no);
