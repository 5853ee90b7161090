-- What the report says of the whole folder, beyond summary.sql, in one row.
SELECT * EXCLUDE (declared, sandboxed), declared OR sandboxed AS simulated
FROM (
    SELECT coalesce(sum(length_us), 0) / 1e6 AS running_s,
           list(offset_us / 1e6 ORDER BY offset_us)[2:] AS resumed_at
    FROM run_spans
), (
    SELECT string_agg(provider, ', ' ORDER BY requests DESC, provider) AS providers,
           bool_or(provider = 'sandbox') AS sandboxed
    FROM (SELECT provider, count(*) AS requests FROM attempts GROUP BY provider)
), (
    SELECT strftime(max(started_at) FILTER (command IS NULL), '%Y-%m-%d %H:%M:%S') AS last_started,
           bool_or(try(json_extract(summary, '$.simulated')::BOOLEAN)) AS declared
    FROM runs
), (
    SELECT bool_or(unended) AS unended, coalesce(sum(pending), 0) AS pending, coalesce(sum(unlisted), 0) AS unlisted
    FROM progress
), (
    SELECT (SELECT snapshot FROM latest LIMIT 1) AS latest
);
