-- Each tracked site's best position in each search of each snapshot, against the search's last fresh answer
-- from the same provider. ../rank_history.sql says what `movement` means.
CREATE TABLE positions AS
WITH best AS (
    SELECT snapshot, query_id, site, min(position) AS position, bool_or(featured) AS featured,
           arg_min_null(url, (position, NOT featured, url)) AS url
    FROM sightings GROUP BY snapshot, query_id, site
), compared AS (
    SELECT searches.*, site, place, position, url, if(answered, coalesce(featured, false), NULL) AS featured,
           if(state = 'fresh', lag(snapshot) OVER alike, NULL) AS compared_with,
           if(state = 'fresh', lag(position) OVER alike, NULL) AS previous_position,
           in_doubt, lag(in_doubt) OVER alike AS previously_in_doubt,
           lag(seen) OVER alike AS previously_seen,
           lag(depth) OVER alike AS previous_depth,
           min(position) OVER (PARTITION BY search, site ORDER BY nth) AS best_position
    FROM searches CROSS JOIN (SELECT site, place FROM tracked) LEFT JOIN best USING (snapshot, query_id, site)
    LEFT JOIN (SELECT *, true AS in_doubt FROM doubts) USING (snapshot, query_id, site)
    WINDOW alike AS (PARTITION BY search, provider, site, state ORDER BY nth)
)
SELECT * EXCLUDE (previously_in_doubt, previously_seen, previous_depth),
       previous_position - position AS change,
       CASE WHEN state <> 'fresh' THEN state
            WHEN compared_with IS NULL THEN 'first'
            WHEN change IS NOT NULL THEN CASE sign(change) WHEN 1 THEN 'up' WHEN -1 THEN 'down' ELSE 'same' END
            WHEN in_doubt OR previously_in_doubt THEN 'unknown'
            WHEN position > coalesce(previously_seen, previous_depth) THEN 'unknown'
            WHEN previous_position > coalesce(seen, depth) THEN 'unknown'
            WHEN position IS NOT NULL THEN 'new'
            WHEN previous_position IS NOT NULL THEN 'lost'
            ELSE 'absent' END AS movement
FROM compared;
