-- A domain's best rank for each answered query; no rank means that it was not found.
-- :domain  Domains, paths or URLs, with commas between. By default, the domain with the most hits.
-- A rank is the provider's own position, or 1 for a featured snippet. To compare snapshots, see rank_history.
WITH found AS (
    SELECT snapshot, query_id, site, min(position) AS rank,
           arg_min_null(url, (position, NOT featured, url)) AS url
    FROM views.site_hits GROUP BY ALL
)
SELECT id, query, provider, site AS domain, rank, url, location, device, nullif(snapshot, '') AS snapshot
FROM (SELECT *, '' AS snapshot FROM queries)
CROSS JOIN (SELECT site FROM views.tracked_sites WHERE site_no = 1 OR getvariable('domain') IS NOT NULL)
LEFT JOIN found USING (snapshot, query_id, site)
WHERE status <> 'failed'
ORDER BY rank NULLS LAST, query, provider, location, device, site, finished_at, id;
