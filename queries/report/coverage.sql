-- What each snapshot's figures rest on, the latest first. One `continues` if it has a search from before it.
-- `unclear` of its fresh answers cannot tell whether a tracked site ranks.
SELECT * EXCLUDE (listed, started, unclear), listed AS searches, coalesce(unclear, 0) AS unclear,
       strftime(started, '%Y-%m-%d %H:%M') AS started,
       snapshot_no IN (SELECT snapshot_no FROM views.trend_panels WHERE NOT forward) AS continues
FROM views.trend_coverage LEFT JOIN (
    SELECT snapshot, count(*) AS unclear FROM views.searches SEMI JOIN views.unclear_answers USING (snapshot, query_id)
    WHERE state = 'fresh' GROUP BY snapshot
) USING (snapshot)
ORDER BY snapshot_no DESC;
