-- When two rows are the same search, within a snapshot and from one to the next.
--
-- sinks/views.py fills in two lists of option names. KEY_OPTIONS say where a search is made from: the country,
-- language, place and device. FILTER_OPTIONS narrow it, as the type and the domains do.

-- A text without the case, spacing and sentence punctuation that make no other search of it.
CREATE MACRO views.normalised(words) AS trim(regexp_replace(
    translate(lower(nfc_normalize(words)), '“”„‘’¿¡', '"""'''''),
    '[.,;:?!。、؟،？！]*([\s\pZ]+|$)', ' ', 'g'
));

-- The snapshots, numbered in the order in which they were started, with the search options of each one's run.
CREATE TABLE views.snapshots AS
SELECT snapshot,
       min(coalesce(started_at, finished_at)) AS started,
       row_number() OVER (ORDER BY started, length(snapshot), snapshot) AS snapshot_no,
       coalesce(arg_max(try(settings -> 'search'), started_at), '{}') AS run_options,
       [nullif(value, '') FOR value IN run_options ->> KEY_OPTIONS] AS run_setting
FROM (SELECT *, '' AS snapshot FROM (FROM main.runs WHERE command IS NULL UNION ALL BY NAME FROM main.queries))
GROUP BY snapshot;

-- Every row of every snapshot, finished or pending, with its options as JSON. Rows that were sent as one
-- search (they share a `search_key`) get one spelling.
CREATE VIEW views.listed_rows AS
WITH finished AS MATERIALIZED (
    SELECT snapshot, snapshot_no, query_id, search_key, query, status, source, provider, finished_at, fetched_at,
           coalesce(num_results, nullif((run_options ->> 'num_results')::BIGINT, 0)) AS asked,
           struct_pack(*COLUMNS(KEY_OPTIONS || FILTER_OPTIONS)) AS own_options, run_setting
    FROM (SELECT *, '' AS snapshot FROM main.queries) JOIN views.snapshots USING (snapshot)
), latest_of_key AS (
    SELECT search_key, arg_min(query, (source = 'duplicate', query)) AS query, min(query_id) AS first_row,
           min(views.normalised(finished.query)) AS words,
           max(snapshot_no) AS snapshot_no, arg_max(own_options, (snapshot_no, query_id)) AS own_options
    FROM finished GROUP BY search_key
), keys AS (
    -- Older folders store some options only with the run. The inner merge drops the row's nulls.
    SELECT search_key, query, first_row, words,
           json_merge_patch(run_options, json_merge_patch('{}', to_json(own_options))) AS options
    FROM latest_of_key JOIN views.snapshots USING (snapshot_no)
), pending AS (
    -- `inputs` lacks the options of a row's own columns. A snapshot that finished the row has them.
    SELECT snapshot, query_id, search_key, 'pending' AS status,
           coalesce(keys.query, inputs.query) AS query, coalesce(first_row, query_id) AS first_row,
           coalesce(words, views.normalised(inputs.query)) AS words,
           coalesce(options, json_merge_patch(run_options, coalesce(each, '{}'))) AS options
    FROM (SELECT *, '' AS snapshot FROM main.inputs) inputs
    ANTI JOIN finished USING (snapshot, query_id)
    JOIN views.snapshots USING (snapshot)
    LEFT JOIN (SELECT query_id, run_setting, min(search_key) AS search_key FROM finished GROUP BY ALL)
        USING (query_id, run_setting)
    LEFT JOIN keys USING (search_key)
)
SELECT snapshot, query_id, status, source, provider, finished_at, fetched_at, asked, keys.*
FROM finished JOIN keys USING (search_key)
UNION ALL BY NAME FROM pending;

-- One row for each search of each snapshot. Duplicate rows count once.
--   setting        the key options in words, such as "GB · mobile"
--   query_key      equal for the same words in the same setting
--   search         follows a search from snapshot to snapshot: its `query_key` and its filters. The number of
--                  hits and the dates may change without making it another search
--   state          'fresh', 'failed', 'pending', or 'cached' for a reused answer that is no newer than one
--                  that an earlier snapshot has
--   last_position  that of the last hit
--   depth          how far the answer looked: as far as was asked, but not past the page of ten on which its
--                  hits end
CREATE TABLE views.searches AS
WITH keyed AS (
    SELECT *,
           [nullif(value, '') FOR value IN options ->> KEY_OPTIONS] AS key_values,
           [nullif(nullif(value, ''), '[]') FOR value IN options ->> FILTER_OPTIONS] AS filter_values,
           hash([words, key_values::VARCHAR]::VARCHAR) AS query_key,
           hash([query_key::VARCHAR, filter_values::VARCHAR]::VARCHAR) AS filtered_key
    FROM views.listed_rows
), ambiguous AS (
    -- One snapshot holds several searches that differ only in depth or dates, so those do tell them apart.
    SELECT DISTINCT filtered_key, true AS is_ambiguous
    FROM keyed GROUP BY filtered_key, snapshot HAVING min(search_key) < max(search_key)
), one_row_each AS (
    SELECT *,
           if(is_ambiguous, hash(filtered_key::VARCHAR || first_row), filtered_key) AS search,
           status IN ('ok', 'empty') AS answered,
           source <> 'provider' AS reused,
           if(answered, coalesce(fetched_at, if(reused, NULL, finished_at)), NULL) AS fetched,
           -- An answer whose time is not known had been fetched, and cached, within a minute of its row's end.
           coalesce(fetched_at, finished_at + INTERVAL 1 MINUTE) AS fetched_by
    FROM keyed LEFT JOIN ambiguous USING (filtered_key)
    QUALIFY 1 = row_number() OVER (
        PARTITION BY snapshot, search
        ORDER BY NOT answered, status = 'pending', fetched DESC NULLS LAST, source = 'duplicate', reused, query_id
    )
), last_hits AS (
    SELECT snapshot, query_id, max(coalesce(position, rank)) AS last_position
    FROM (SELECT *, '' AS snapshot FROM main.results) GROUP BY ALL
)
SELECT snapshot, snapshot_no, search, query_key, query_id, query,
       coalesce(list_aggregate(key_values, 'string_agg', ' · '), '') AS setting,
       nullif(options ->> 'country', '') AS country, nullif(options ->> 'language', '') AS language,
       nullif(options ->> 'location', '') AS location, nullif(options ->> 'device', '') AS device,
       provider, answered, reused, source, fetched AS fetched_at, fetched_by, last_position,
       CASE WHEN NOT answered THEN status
            WHEN reused AND coalesce(fetched, '-infinity') <= max(fetched_by) OVER earlier THEN 'cached'
            WHEN fetched = max(fetched) FILTER (reused) OVER earlier THEN 'cached'
            ELSE 'fresh' END AS state,
       coalesce(greatest(last_position, least(asked, (last_position + 9) // 10 * 10)), 10) AS depth
FROM one_row_each JOIN views.snapshots USING (snapshot) LEFT JOIN last_hits USING (snapshot, query_id)
WINDOW earlier AS (
    PARTITION BY search, provider, answered ORDER BY snapshot_no ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
);
