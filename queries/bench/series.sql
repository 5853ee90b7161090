-- Each system's scores on each metric, in the order of the queries, and which of those are pending.
SELECT system, provider, metric, avg(value) AS mean,
       list(value ORDER BY item) AS marks, list(status IS NULL ORDER BY item) AS pending
FROM marks LEFT JOIN asked USING (provider, item) LEFT JOIN (SELECT query_id, status FROM queries) USING (query_id)
GROUP BY system, provider, metric;
