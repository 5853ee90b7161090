-- Dollars spent so far, at about 150 moments of the $seconds of running time.
SELECT max(t) AS t, sum(sum(cost_usd)) OVER (ORDER BY max(t)) AS usd
FROM timeline GROUP BY floor(t / ($seconds / 150)) ORDER BY 1;
