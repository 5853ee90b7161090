-- The first site's latest position in each search, the best first.
SELECT query, setting, state, position, change, movement, best_position, url, featured
FROM present WHERE site_no = 1
ORDER BY state <> 'fresh', position NULLS LAST, best_position NULLS LAST, query, setting;
