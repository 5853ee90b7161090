-- What each snapshot's figures rest on, the latest first. One `continues` if it has a search from before it.
SELECT * EXCLUDE (listed, started), listed AS searches, strftime(started, '%Y-%m-%d %H:%M') AS started,
       2 * nth IN (SELECT point FROM points) AS continues
FROM coverage ORDER BY nth DESC;
