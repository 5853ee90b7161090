-- What the latest benchmark in the folder found, as `querymill bench --json` prints it.
SELECT json_extract(summary, '$.bench') AS bench
FROM runs
WHERE json_extract(summary, '$.bench') IS NOT NULL
ORDER BY started_at DESC
LIMIT 1;
