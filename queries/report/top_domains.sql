-- Domains by hits. Counting distinct queries, as ../top_domains.sql does, would take longer than all the
-- rest of the report.
SELECT domain, count(*) AS hits, round(100 * hits / sum(hits) OVER (), 1) AS share_pct,
       count(*) FILTER (coalesce(position, rank) = 1) AS first_places
FROM results GROUP BY domain ORDER BY hits DESC, domain;
