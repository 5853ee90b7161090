-- For each domain, its figures in each snapshot. They are of fresh answers only, and null where there is none.
SELECT domain, list(mean_position ORDER BY nth) AS mean_position, list(top_10_pct ORDER BY nth) AS top_10_pct
FROM tracked CROSS JOIN snapshots LEFT JOIN (
    SELECT domain, nth, avg(position) AS mean_position, 100 * count(*) FILTER (position <= 10) / count(*) AS top_10_pct
    FROM standings WHERE fresh GROUP BY ALL
) USING (domain, nth)
GROUP BY domain, place ORDER BY place;
