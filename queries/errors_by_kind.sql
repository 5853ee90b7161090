-- What went wrong, by kind and provider, with an example.
-- A failed request that a retry or a fallback made good counts under `failed_requests` only.
WITH failures AS (
    SELECT kind, provider, true AS is_row, message, query FROM errors
    UNION ALL
    SELECT outcome, provider, false, message, NULL FROM attempts WHERE outcome <> 'ok'
)
SELECT kind,
       provider,
       count(*) FILTER (is_row) AS failed_rows,
       count(*) FILTER (NOT is_row) AS failed_requests,
       min(query) AS example_query,
       coalesce(arg_min(message, query), min(message)) AS example_message
FROM failures
GROUP BY kind, provider
ORDER BY failed_rows DESC, failed_requests DESC, kind, provider;
