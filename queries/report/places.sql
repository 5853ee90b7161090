-- For each place and device, the busiest first, each domain's mean position now and how often it was found.
SELECT place_name AS place, device, searches,
       list({'domain': domain, 'mean': mean, 'found': found} ORDER BY counted.place) AS domains
FROM (
    SELECT nullif(concat_ws(' · ', location, country, language), '') AS place_name, device, domain, place,
           count(*) AS searches, avg(position) AS mean, count(position) AS found
    FROM present WHERE answered GROUP BY ALL
) counted
GROUP BY place_name, device, searches ORDER BY searches DESC, place_name, device;
