-- For each setting of place and device, the busiest first, each site's mean position now and how often it was
-- found.
SELECT setting, searches, list({'site': site, 'mean': mean, 'found': found} ORDER BY site_no) AS sites
FROM (
    SELECT setting, site, site_no, count(*) AS searches, avg(position) AS mean, count(position) AS found
    FROM present WHERE answered GROUP BY ALL
)
GROUP BY setting, searches ORDER BY searches DESC, setting;
