-- The latest gains ($sign = 1) or losses (-1) of the first $sites sites, the biggest first. To enter or leave
-- the results counts as a move from or to one place below the depth of the search.
SELECT snapshot, compared_with, query, setting, site, previous_position, position, change, movement, featured,
       coalesce(previous_position, depth + 1) - coalesce(position, depth + 1) AS places
FROM present
WHERE site IN (SELECT site FROM views.tracked_sites ORDER BY site_no LIMIT $sites)
  AND movement IN (if($sign = 1, 'up', 'down'), if($sign = 1, 'new', 'lost'))
ORDER BY abs(places) DESC, least(previous_position, position), site_no, query, setting;
