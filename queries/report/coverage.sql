-- How each snapshot's searches were answered, the latest first.
SELECT snapshot, strftime(started, '%Y-%m-%d %H:%M') AS started, count(place) AS searches,
       count(*) FILTER (fresh) AS fresh,
       count(*) FILTER (movement = 'cached') AS cached,
       count(*) FILTER (movement = 'failed') AS failed,
       count(*) FILTER (movement = 'pending') AS pending
FROM snapshots LEFT JOIN (FROM standings WHERE place = 1) USING (snapshot, nth)
GROUP BY snapshot, snapshots.started, nth ORDER BY nth DESC;
