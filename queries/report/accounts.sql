-- Each account's requests, the busiest first.
-- A step of its chart holds at least 20 requests on average, or counting alone would make the line jagged.
SELECT account, provider,
       string_agg(DISTINCT nullif(key_label, ''), ', ' ORDER BY nullif(key_label, '')) AS keys,
       bool_and(purpose = 'page') AS reads_pages, bool_and(purpose = 'poll') AS polls, count(*) AS requests,
       count(*) FILTER (outcome = 'rate_limited') AS throttled,
       coalesce(sum(weight) FILTER (outcome = 'ok'), 0) AS accepted,
       arg_max(pace, t) FILTER (isfinite(pace)) AS last_pace,
       if(max(weight) > 1, 'permits', 'requests') AS unit,
       min(t) AS first, max(t) - min(t) AS seconds,
       greatest(1, least(150, requests // 20)) AS steps, seconds / steps AS step_s
FROM timeline GROUP BY account, provider ORDER BY requests DESC, provider, account;
