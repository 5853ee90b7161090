-- The folder's runs, the latest first.
SELECT nullif(snapshot, '') AS snapshot, strftime(started_at, '%Y-%m-%d %H:%M:%S') AS started,
       strftime(ended_at, '%Y-%m-%d %H:%M:%S') AS ended,
       version, coalesce(finished, 0) AS rows_finished, coalesce(requests, 0) AS requests,
       try(json_extract(summary, '$.queries_pending')::BIGINT) AS left_pending
FROM (SELECT *, '' AS snapshot FROM runs)
LEFT JOIN (
    SELECT snapshot, run_id, count(*) AS finished FROM (SELECT *, '' AS snapshot FROM queries) GROUP BY ALL
) USING (snapshot, run_id)
LEFT JOIN (
    SELECT snapshot, run_id, count(*) AS requests FROM (SELECT *, '' AS snapshot FROM attempts) GROUP BY ALL
) USING (snapshot, run_id)
ORDER BY started_at DESC;
