-- What held one account back. The time since its previous request goes to the bound that a request names.
SELECT bound, 100 * sum(gap) / sum(sum(gap)) OVER () AS share_pct
FROM (
    SELECT bound, t - lag(t) OVER (PARTITION BY run_id ORDER BY t) AS gap
    FROM timeline WHERE account = $account AND provider = $provider AND bound IS NOT NULL
)
WHERE gap > 0
GROUP BY bound QUALIFY share_pct >= 1 ORDER BY share_pct DESC, bound;
