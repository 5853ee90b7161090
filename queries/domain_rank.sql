-- A domain's best rank for each answered query; no rank means that it was not found.
-- :domain  The domain, or several with commas; subdomains count too. By default, the one with the most hits.
-- A rank is the provider's own position. To compare snapshots, see rank_history.
WITH target AS (
    SELECT DISTINCT regexp_extract(lower(trim(site)), '^(?:https?://)?(?:www\.|\*\.)?([^/:]*)', 1) AS wanted
    FROM unnest(string_split(getvariable('domain')::VARCHAR, ',')) asked(site)
    UNION ALL
    SELECT (SELECT domain FROM results GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 1)
    WHERE getvariable('domain') IS NULL
), found AS (
    SELECT snapshot, query_id, wanted,
           min(coalesce(position, rank)) AS rank, arg_min(url, (coalesce(position, rank), rank)) AS url
    FROM (SELECT *, '' AS snapshot FROM results) JOIN target ON ends_with('.' || domain, '.' || wanted)
    GROUP BY ALL
)
SELECT id, query, provider, wanted AS domain, rank, url, location, device, nullif(snapshot, '') AS snapshot
FROM (SELECT *, '' AS snapshot FROM queries)
CROSS JOIN target
LEFT JOIN found USING (snapshot, query_id, wanted)
WHERE status <> 'failed'
ORDER BY rank NULLS LAST, query, provider, location, device, wanted, finished_at, id;
