-- One row for each search of each snapshot, pending ones too. Duplicate rows count once.
--
-- `setting` names the options that tell searches apart, such as the place and device. `family` is equal for
-- the same words in the same setting. `search` is the key that follows a search from snapshot to snapshot:
-- its family, with its filters, such as the type and the domains. The number of hits and the dates may change
-- without making it another search, except where one snapshot holds several that differ in nothing else.
--
-- `state` is 'fresh', 'failed', 'pending', or 'cached' for a reused answer that is no newer than one that an
-- earlier snapshot has. `seen` is the position of the last hit. `depth` is how far the answer looked: as far
-- as was asked, but not past the page of ten on which its hits end.
--
-- A line with {option} or {filter} stands once for each of them. Where a row has none stored, it is the
-- run's.
CREATE TABLE searches AS
WITH finished AS MATERIALIZED (
    SELECT snapshot, query_id, search_key, query, status, source, provider, finished_at, fetched_at,
           coalesce(num_results, nullif((options ->> 'num_results')::BIGINT, 0)) AS asked,
           coalesce({option}, nullif(options ->> '{option}', '')) AS {option},
           coalesce(to_json({filter}) ->> '$', options ->> '{filter}') AS {filter},
           options
    FROM (SELECT *, '' AS snapshot FROM queries) JOIN snapshots USING (snapshot)
), spellings AS (
    SELECT search_key, arg_min(query, (source = 'duplicate', query)) AS query, min(query_id) AS first_row,
           max({option}) AS {option},
           max(nullif(nullif({filter}, ''), '[]')) AS {filter},
           min(folded(finished.query)) AS words
    FROM finished
    GROUP BY search_key
), waiting AS (
    -- `inputs` lacks the options of a row's own columns. A snapshot that finished the row has them.
    SELECT snapshot, inputs.query_id, search_key, 'pending' AS status,
           coalesce(known.{option}, each ->> '{option}', nullif(options ->> '{option}', '')) AS {option},
           coalesce(known.{filter}, nullif(nullif(options ->> '{filter}', ''), '[]')) AS {filter},
           coalesce(known.query, inputs.query) AS query, coalesce(first_row, inputs.query_id) AS first_row,
           coalesce(words, folded(inputs.query)) AS words
    FROM (SELECT *, '' AS snapshot FROM inputs) inputs
    ANTI JOIN finished USING (snapshot, query_id)
    JOIN snapshots USING (snapshot)
    LEFT JOIN (
        SELECT query_id, min(search_key) AS search_key,
               options ->> '{option}' AS run_{option},
        FROM finished GROUP BY ALL
    ) elsewhere ON elsewhere.query_id = inputs.query_id
        AND run_{option} IS NOT DISTINCT FROM (options ->> '{option}')
    LEFT JOIN spellings known USING (search_key)
), listed AS (
    SELECT *,
           concat_ws(' · ', NULL
               , {option}
           ) AS setting,
           hash([words
               , {option}
           ]::VARCHAR) AS family,
           hash([family::VARCHAR
               , {filter}
           ]::VARCHAR) AS filtered
    FROM (
        SELECT snapshot, query_id, status, source, provider, finished_at, fetched_at, asked, spellings.*
        FROM finished JOIN spellings USING (search_key)
        UNION ALL BY NAME FROM waiting
    )
), crowded AS (
    SELECT DISTINCT filtered, true AS is_crowded
    FROM listed GROUP BY filtered, snapshot HAVING min(search_key) < max(search_key)
), chosen AS (
    SELECT *,
           if(is_crowded, hash(filtered::VARCHAR || first_row), filtered) AS search,
           status IN ('ok', 'empty') AS answered,
           source <> 'provider' AS reused,
           if(answered, coalesce(fetched_at, if(reused, NULL, finished_at)), NULL) AS fetched,
           -- An answer whose time is not known had been fetched, and cached, within a minute of its row's
           -- end.
           coalesce(fetched_at, finished_at + INTERVAL 1 MINUTE) AS fetched_by
    FROM listed LEFT JOIN crowded USING (filtered)
    QUALIFY 1 = row_number() OVER (
        PARTITION BY snapshot, search
        ORDER BY NOT answered, status = 'pending', fetched DESC NULLS LAST, source = 'duplicate', reused, query_id
    )
)
SELECT snapshot, nth, search, family, query_id, query, setting,
       {option},
       provider, answered, reused, source, fetched AS fetched_at, fetched_by, seen,
       CASE WHEN NOT answered THEN status
            WHEN reused AND coalesce(fetched, '-infinity') <= max(fetched_by) OVER earlier THEN 'cached'
            WHEN fetched = max(fetched) FILTER (reused) OVER earlier THEN 'cached'
            ELSE 'fresh' END AS state,
       coalesce(greatest(seen, least(asked, (seen + 9) // 10 * 10)), 10) AS depth
FROM chosen
JOIN snapshots USING (snapshot)
LEFT JOIN (
    SELECT snapshot, query_id, max(coalesce(position, rank)) AS seen
    FROM (SELECT *, '' AS snapshot FROM results) GROUP BY ALL
) USING (snapshot, query_id)
WINDOW earlier AS (
    PARTITION BY search, provider, answered ORDER BY nth ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
);
