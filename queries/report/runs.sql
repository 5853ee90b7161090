-- The folder's runs, the latest first.
SELECT strftime(started_at, '%Y-%m-%d %H:%M:%S') AS started,
       strftime(ended_at, '%Y-%m-%d %H:%M:%S') AS ended,
       version, coalesce(finished, 0) AS rows_finished, coalesce(requests, 0) AS requests,
       try(json_extract(summary, '$.queries_pending')::BIGINT) AS left_pending
FROM runs
LEFT JOIN (SELECT run_id, count(*) AS finished FROM queries GROUP BY run_id) USING (run_id)
LEFT JOIN (SELECT run_id, count(*) AS requests FROM attempts GROUP BY run_id) USING (run_id)
ORDER BY started_at DESC;
