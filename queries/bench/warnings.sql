-- What happened to queries on their way, which a reader of the figures should know.
WITH answered AS (
    SELECT asked.provider, warnings, dropped_hits, count(*) OVER (PARTITION BY asked.provider) AS total
    FROM asked LEFT JOIN queries USING (query_id)
), said AS (
    SELECT provider, total, unnest(list_distinct(warnings)) AS warning FROM answered
    UNION ALL
    SELECT provider, total, 'some hits were dropped as repeats, filtered or unusable'
    FROM answered WHERE dropped_hits > 0
)
SELECT provider, count(*), total, rtrim(warning, '.')
FROM said
GROUP BY provider, total, warning
QUALIFY row_number() OVER (PARTITION BY provider ORDER BY count(*) DESC, warning) <= 10
ORDER BY provider, count(*) DESC, warning;
