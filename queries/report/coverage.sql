-- What each snapshot's figures rest on, the latest first. One `continues` if it has a search from before it.
-- `unclear` of its fresh answers cannot tell whether a tracked site ranks.
SELECT * EXCLUDE (listed, started, unclear), listed AS searches, coalesce(unclear, 0) AS unclear,
       strftime(started, '%Y-%m-%d %H:%M') AS started, 2 * nth IN (SELECT point FROM points) AS continues
FROM coverage LEFT JOIN (
    SELECT snapshot, count(*) AS unclear FROM searches SEMI JOIN doubts USING (snapshot, query_id)
    WHERE state = 'fresh' GROUP BY snapshot
) USING (snapshot)
ORDER BY nth DESC;
