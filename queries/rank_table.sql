-- One row for each search and domain, with its position in each snapshot across.
-- :domain  Domains, paths or URLs, with commas between. By default, the five domains with the most hits.
-- `movement`, `change` and `url` are the latest snapshot's, as in rank_history; a search that it lacks is
-- 'dropped'. A blank position means that the domain was not in the top `depth`, except in the snapshots named
-- under `not_checked`, which have no fresh answer to that search, or one in which Google hid a link that
-- may be the site's.
WITH latest AS (
    SELECT search, site, site_no, min(position) AS best_position, min(depth) FILTER (state = 'fresh') AS depth,
           unnest(arg_max({query: query, location: location, device: device,
                           country: country, language: language}, snapshot_no)),
           max(snapshot_no) = max(max(snapshot_no)) OVER () AS listed,
           if(listed, arg_max(movement, snapshot_no), 'dropped') AS movement,
           if(listed, arg_max_null(change, snapshot_no), NULL) AS change,
           if(listed, arg_max_null(url, snapshot_no), NULL) AS url
    FROM views.site_positions GROUP BY search, site, site_no
), gaps AS (
    SELECT search, string_agg(snapshot, ', ' ORDER BY snapshot_no) AS not_checked
    FROM (SELECT DISTINCT search FROM views.searches) CROSS JOIN views.snapshots
    ANTI JOIN (FROM views.searches ANTI JOIN views.unclear_answers USING (snapshot, query_id) WHERE state = 'fresh')
        USING (search, snapshot)
    GROUP BY search
), across AS (
    PIVOT (
        SELECT search AS search_of_row, site AS site_of_row, coalesce(nullif(snapshot, ''), 'position') AS snapshot,
               if(state = 'fresh', position, NULL) AS position
        FROM views.site_positions
    )
    ON snapshot IN (
        SELECT coalesce(nullif(snapshot, ''), 'position')
        FROM (SELECT snapshot, snapshot_no FROM views.snapshots
              UNION ALL SELECT '', 0 WHERE NOT EXISTS (FROM views.snapshots))
        ORDER BY snapshot_no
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
ORDER BY latest.site_no, latest.query, latest.location, latest.device, latest.country, latest.language, latest.search;
