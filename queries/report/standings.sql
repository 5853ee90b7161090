-- Where each site stands now, by `voice`, which holds the rows of ../share_of_voice.sql, and how its searches
-- moved.
SELECT voice.snapshot, domain, answered, depth, searches AS found, top_3 AS in_top_3, mean_position,
       share_pct AS voice_pct, compared, up, down, new, lost
FROM voice JOIN (
    SELECT snapshot, site, site_no, count(compared_with) AS compared,
           count(*) FILTER (movement = 'up') AS up, count(*) FILTER (movement = 'down') AS down,
           count(*) FILTER (movement = 'new') AS new, count(*) FILTER (movement = 'lost') AS lost
    FROM present GROUP BY ALL
) moves ON moves.snapshot = coalesce(voice.snapshot, '') AND site = domain
ORDER BY site_no;
