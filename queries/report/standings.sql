-- Where each site stands now, and how its searches moved. The figures are those of `voice`, which holds the
-- rows of ../share_of_voice.sql, or the snapshot's own where it is not `in_trend`.
WITH own AS (
    SELECT snapshot, site, site_no, count(compared_with) AS compared,
           count(*) FILTER (answered) AS answered, count(position) AS found,
           count(*) FILTER (position <= 3) AS in_top_3, round(avg(position), 2) AS mean_position,
           count(*) FILTER (movement = 'up') AS up, count(*) FILTER (movement = 'down') AS down,
           count(*) FILTER (movement = 'new') AS new, count(*) FILTER (movement = 'lost') AS lost
    FROM present GROUP BY ALL
)
SELECT voice.snapshot, domain, depth, voice.answered > 0 AS in_trend,
       if(in_trend, voice.answered, own.answered) AS answered,
       if(in_trend, searches, found) AS found,
       if(in_trend, top_3, own.in_top_3) AS in_top_3,
       if(in_trend, voice.mean_position, own.mean_position) AS mean_position,
       share_pct AS voice_pct, compared, up, down, new, lost
FROM voice JOIN own ON own.snapshot = coalesce(voice.snapshot, '') AND site = domain
ORDER BY site_no;
