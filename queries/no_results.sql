-- Queries that were answered with no hits.
-- `dropped_hits` above 0 means that hits came, but had no URL or broke a domain filter. Rows that got no
-- answer at all are in the `errors` table.
SELECT id, query, provider, source, dropped_hits, warnings, COLUMNS('^(location|device|snapshot)$')
FROM queries
WHERE status = 'empty'
ORDER BY query, provider, location, device, finished_at, id;
