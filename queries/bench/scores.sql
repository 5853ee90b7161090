-- The rows of the scores table.
SELECT query_id, provider, metric, value
FROM marks JOIN asked USING (provider, item)
WHERE system = 'provider'
ORDER BY item, provider, metric;
