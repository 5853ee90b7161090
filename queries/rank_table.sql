-- One row for each search and domain, with its position in each snapshot across.
-- :domain  Domains, paths or URLs, with commas between. By default, the five domains with the most hits.
-- `movement`, `change` and `url` are the latest snapshot's, as in rank_history; a search that it lacks is
-- 'dropped'. A blank position means that the domain was not in the top `depth`, except in the snapshots named
-- under `not_checked`, which have no fresh answer to that search, or one in which Google hid a link that
-- may be the site's.
WITH latest AS (
    SELECT search, site, place, min(position) AS best_position, min(depth) FILTER (state = 'fresh') AS depth,
           unnest(arg_max({query: query, location: location, device: device,
                           country: country, language: language}, nth)),
           max(nth) = max(max(nth)) OVER () AS listed,
           if(listed, arg_max(movement, nth), 'dropped') AS movement,
           if(listed, arg_max_null(change, nth), NULL) AS change,
           if(listed, arg_max_null(url, nth), NULL) AS url
    FROM positions GROUP BY search, site, place
), gaps AS (
    SELECT search, string_agg(snapshot, ', ' ORDER BY nth) AS not_checked
    FROM (SELECT DISTINCT search FROM searches) CROSS JOIN snapshots
    ANTI JOIN (FROM searches ANTI JOIN doubts USING (snapshot, query_id) WHERE state = 'fresh') USING (search, snapshot)
    GROUP BY search
), across AS (
    PIVOT (
        SELECT search AS search_of_row, site AS site_of_row, coalesce(nullif(snapshot, ''), 'position') AS snapshot,
               if(state = 'fresh', position, NULL) AS position
        FROM positions
    )
    ON snapshot IN (
        SELECT coalesce(nullif(snapshot, ''), 'position')
        FROM (SELECT snapshot, nth FROM snapshots UNION ALL SELECT '', 0 WHERE NOT EXISTS (FROM snapshots)) ORDER BY nth
    )
    USING min(position)
)
SELECT latest.query, latest.location, latest.device, latest.site AS domain,
       across.* EXCLUDE (search_of_row, site_of_row),
       latest.change, latest.movement, latest.best_position, latest.url, latest.depth, gaps.not_checked,
       latest.country, latest.language
FROM latest
JOIN across ON search_of_row = latest.search AND site_of_row = latest.site
LEFT JOIN gaps ON gaps.search = latest.search
ORDER BY latest.place, latest.query, latest.location, latest.device, latest.country, latest.language, latest.search;
