-- For each provider, the busiest first, the share of its answered searches in each of 60 logarithmic bins.
WITH answered AS (
    SELECT provider, log(greatest(latency_ms, 0.1)) AS x
    FROM attempts WHERE outcome = 'ok' AND purpose = 'search' AND latency_ms IS NOT NULL
), scale AS (
    SELECT min(x) AS origin, greatest(max(x) - origin, 0.3) / 60 AS width FROM answered
), counted AS (
    SELECT provider, origin, width, count(*) AS total,
           histogram(least(floor((x - origin) / width)::BIGINT, 59)) AS counts
    FROM answered, scale GROUP BY ALL
), spanned AS (
    SELECT *, list_min(map_keys(counts)) AS low, list_max(map_keys(counts)) AS high FROM counted
)
SELECT provider,
       [10 ** (origin + bin * width) FOR bin IN range(low, high + 2)] AS edges,
       [100 * coalesce(map_extract(counts, bin)[1], 0) / total FOR bin IN range(low, high + 1)] AS shares
FROM spanned ORDER BY total DESC, provider;
