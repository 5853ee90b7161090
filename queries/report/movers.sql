-- The latest gains ($sign = 1) or losses (-1), the biggest first. To enter or leave the results counts as a
-- move from or to one place below the deepest that any tracked domain has held.
WITH floor AS (SELECT greatest(10, max(position)) + 1 AS outside FROM history)
SELECT snapshot, compared_with, query, concat_ws(' · ', location, device, country, language) AS setting, domain,
       previous_position, position, change
FROM present, floor
WHERE movement IN ('up', 'down', 'new', 'lost')
  AND $sign * (coalesce(previous_position, outside) - coalesce(position, outside)) > 0
ORDER BY abs(coalesce(previous_position, outside) - coalesce(position, outside)) DESC,
         least(previous_position, position), place, query, setting;
