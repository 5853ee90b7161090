-- Where each domain stands now, and how many of its searches moved.
SELECT present.snapshot, present.domain, count(*) FILTER (answered) AS answered, count(position) AS found,
       count(*) FILTER (position <= 3) AS in_top_3, avg(position) AS mean_position,
       any_value(share_pct) AS voice_pct,
       count(compared_with) AS compared,
       count(*) FILTER (movement = 'up') AS up, count(*) FILTER (movement = 'down') AS down,
       count(*) FILTER (movement = 'new') AS new, count(*) FILTER (movement = 'lost') AS lost
FROM present LEFT JOIN (SELECT snapshot, domain, share_pct FROM voice) voice
    ON voice.snapshot IS NOT DISTINCT FROM present.snapshot AND voice.domain = present.domain
GROUP BY present.snapshot, present.domain, place ORDER BY place;
