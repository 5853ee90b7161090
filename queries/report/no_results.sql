-- The latest queries that were answered with no hits.
SELECT query, location, device, provider, nullif(dropped_hits, 0) AS dropped_hits
FROM latest WHERE status = 'empty' ORDER BY query, location, device;
