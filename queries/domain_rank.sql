-- One domain's best rank for each answered query; no rank means that it was not found.
-- :domain  The domain; its subdomains count too. By default, the domain with the most hits.
WITH target AS (
    SELECT coalesce(
        regexp_extract(lower(trim(getvariable('domain')::VARCHAR)), '^(?:https?://)?(?:www\.|\*\.)?([^/:]*)', 1),
        (SELECT domain FROM results GROUP BY domain ORDER BY count(*) DESC, domain LIMIT 1)
    ) AS wanted
), found AS (
    SELECT query_id, min(rank) AS rank, arg_min(url, rank) AS url
    FROM results, target
    WHERE domain = wanted OR ends_with(domain, '.' || wanted)
    GROUP BY query_id
)
SELECT id, query, provider, wanted AS domain, rank, url
FROM queries LEFT JOIN found USING (query_id), target
WHERE status <> 'failed'
ORDER BY rank NULLS LAST, query, provider, id;
