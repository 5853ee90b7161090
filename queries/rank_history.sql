-- Each domain's best position for each search, snapshot by snapshot, and how it moved.
-- :domain  Domains, with commas between; subdomains count too. By default, the five with the most hits.
-- Snapshots come in the order in which they were started. A search is compared with its last fresh answer
-- from the same provider, in the snapshot `compared_with`. `change` is positive for a rise. `movement` is:
--   up, down, same   found both times; only these have a `change`
--   new, lost        found only now, or only then
--   absent           found neither time
--   unknown          found once, at a position that the other answer's hits do not reach
--   first            there is no earlier answer
--   cached           the answer is no newer than an earlier snapshot's, so it shows no movement
--   failed, pending  there is no answer; `position` and `fetched_at` are null
-- In `SELECT *, '' AS snapshot` a table's own column wins, so one folder reads as a nameless snapshot.
WITH asked AS (
    SELECT unnest(coalesce(
        string_split(lower(getvariable('domain')::VARCHAR), ','),
        (SELECT list(domain) FROM (SELECT domain FROM results GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 5))
    )) AS site
), wanted AS (
    SELECT DISTINCT coalesce(
        nullif(regexp_extract(trim(site), '^(?:https?://)?(?:www\.|\*\.)?([\w:.-]*\w)\.?/?$', 1), ''),
        error('"' || site || '" is not a domain. Write domain=a.org,b.org, with no path, and in ASCII (xn--).')
    ) AS domain
    FROM asked
), snapshots AS (
    SELECT snapshot,
           row_number() OVER (ORDER BY min(coalesce(started_at, finished_at)), length(snapshot), snapshot) AS nth,
           coalesce(arg_max(try(settings -> 'search'), started_at), '{}') AS options
    FROM (SELECT *, '' AS snapshot FROM (FROM runs UNION ALL BY NAME FROM queries))
    GROUP BY snapshot
), finished AS (
    SELECT snapshot, query_id, search_key, query, country, language, location, device, status, source, provider,
           finished_at, fetched_at
    FROM (SELECT *, '' AS snapshot FROM queries)
), spellings AS (
    SELECT search_key, arg_min(query, (source = 'duplicate', query)) AS query, max(country) AS country,
           max(language) AS language, max(location) AS location, max(device) AS device
    FROM finished
    GROUP BY search_key
), alike AS (
    SELECT search_key, dense_rank() OVER (ORDER BY lower(query), country, language, location, device) AS family
    FROM spellings
), searches AS (
    -- Other options, such as the number of hits, may change between snapshots. They tell searches apart
    -- only where one snapshot holds several that differ in nothing else.
    SELECT spellings.*, dense_rank() OVER (ORDER BY family, if(crowded, search_key, '')) AS search
    FROM spellings JOIN alike USING (search_key) JOIN (
        SELECT family, count(DISTINCT (snapshot, search_key)) > count(DISTINCT snapshot) AS crowded
        FROM finished JOIN alike USING (search_key)
        GROUP BY family
    ) USING (family)
), outcomes AS (
    -- Format 1 has no `fetched_at`. Its answers reached the cache at about the time that their rows finished.
    SELECT snapshot, nth, query_id, search, searches.query, searches.country, searches.language,
           searches.location, searches.device, status, provider, source <> 'provider' AS reused,
           if(status = 'failed', NULL, coalesce(fetched_at, if(reused, NULL, finished_at))) AS fetched,
           coalesce(fetched_at, finished_at + INTERVAL 1 MINUTE) AS fetched_by
    FROM finished JOIN searches USING (search_key) JOIN snapshots USING (snapshot)
    QUALIFY 1 = row_number() OVER (
        PARTITION BY snapshot, search ORDER BY status = 'failed', fetched DESC NULLS LAST, reused, query_id
    )
), pending AS (
    -- `inputs` lacks the options of a row's own columns. A snapshot that finished the row has them.
    SELECT DISTINCT ON (snapshot, coalesce(search::VARCHAR, query_id))
           snapshot, nth, search, 'pending' AS status, coalesce(searches.query, inputs.query) AS query,
           coalesce(country, each ->> 'country', nullif(options ->> 'country', '')) AS country,
           coalesce(language, each ->> 'language', nullif(options ->> 'language', '')) AS language,
           coalesce(location, each ->> 'location', nullif(options ->> 'location', '')) AS location,
           coalesce(device, each ->> 'device', nullif(options ->> 'device', '')) AS device
    FROM (SELECT *, '' AS snapshot FROM inputs) inputs
    ANTI JOIN finished USING (snapshot, query_id)
    JOIN snapshots USING (snapshot)
    LEFT JOIN (
        SELECT query_id, options, min(search_key) AS search_key
        FROM finished JOIN snapshots USING (snapshot) GROUP BY ALL
    ) USING (query_id, options)
    LEFT JOIN searches USING (search_key)
    ANTI JOIN outcomes USING (snapshot, search)
), judged AS (
    SELECT *,
           CASE WHEN status IN ('failed', 'pending') THEN status
                WHEN reused AND coalesce(fetched, '-infinity') <= max(fetched_by) OVER earlier THEN 'cached'
                WHEN fetched = max(fetched) FILTER (reused) OVER earlier THEN 'cached' END AS unusable
    FROM (FROM outcomes UNION ALL BY NAME FROM pending)
    WINDOW earlier AS (
        PARTITION BY search, provider, status = 'failed' ORDER BY nth
        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    )
), hits AS NOT MATERIALIZED (
    SELECT snapshot, query_id, domain, url, coalesce(position, rank) AS position
    FROM (SELECT *, '' AS snapshot FROM results)
), found AS (
    SELECT snapshot, query_id, wanted.domain, min(position) AS position, arg_min(url, (position, url)) AS url
    FROM hits JOIN wanted ON ends_with('.' || hits.domain, '.' || wanted.domain)
    GROUP BY ALL
), compared AS (
    SELECT *,
           if(unusable IS NULL, lag(snapshot) OVER fresh, NULL) AS compared_with,
           if(unusable IS NULL, lag(position) OVER fresh, NULL) AS previous_position,
           lag(depth) OVER fresh AS previous_depth
    FROM judged
    CROSS JOIN wanted
    LEFT JOIN found USING (snapshot, query_id, domain)
    LEFT JOIN (SELECT snapshot, query_id, max(position) AS depth FROM hits GROUP BY ALL) USING (snapshot, query_id)
    WINDOW fresh AS (PARTITION BY search, provider, domain, unusable ORDER BY nth)
)
SELECT nullif(snapshot, '') AS snapshot, query, location, device, domain, position, url,
       previous_position - position AS change,
       fetched AS fetched_at,
       CASE WHEN unusable IS NOT NULL THEN unusable
            WHEN compared_with IS NULL THEN 'first'
            WHEN change IS NOT NULL THEN CASE sign(change) WHEN 1 THEN 'up' WHEN -1 THEN 'down' ELSE 'same' END
            WHEN position > previous_depth OR previous_position > depth THEN 'unknown'
            WHEN position IS NOT NULL THEN 'new'
            WHEN previous_position IS NOT NULL THEN 'lost'
            ELSE 'absent' END AS movement,
       previous_position, compared_with, country, language, provider
FROM compared
ORDER BY nth, query, location, device, country, language, search, domain;
