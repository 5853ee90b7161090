-- Views for the other files. `t` is seconds of running time: a folder's runs are laid end to end.
CREATE OR REPLACE TEMP VIEW run_spans AS
SELECT run_id, epoch_us(min(started_at)) AS first_us, epoch_us(max(started_at)) - first_us AS length_us,
       (sum(length_us) OVER (ORDER BY first_us, run_id) - length_us)::BIGINT AS offset_us
FROM attempts GROUP BY run_id;

CREATE OR REPLACE TEMP VIEW timeline AS
SELECT *, (offset_us + epoch_us(started_at) - first_us) / 1e6 AS t FROM attempts JOIN run_spans USING (run_id);

-- How far each snapshot has got. A folder with no `inputs` knows only what its last run left pending.
CREATE OR REPLACE TEMP TABLE progress AS
WITH counted AS (
    SELECT snapshot, count(status) AS finished, count(*) FILTER (status IS NULL) AS waiting,
           if(bool_or(listed), count(*) FILTER (listed IS NULL), 0) AS unlisted, bool_or(listed) AS has_list
    FROM (SELECT snapshot, query_id, status FROM (SELECT *, '' AS snapshot FROM queries))
    FULL JOIN (SELECT snapshot, query_id, true AS listed FROM (SELECT *, '' AS snapshot FROM inputs))
        USING (snapshot, query_id)
    GROUP BY snapshot
), ran AS (
    SELECT snapshot, arg_max(ended_at IS NULL, started_at) AS unended,
           arg_max_null(try(json_extract(summary, '$.queries_pending')::BIGINT), started_at) AS left_pending
    FROM (SELECT *, '' AS snapshot FROM runs)
    GROUP BY snapshot
)
SELECT snapshot, snapshot_no, finished, unended, unlisted, if(has_list, waiting, left_pending) AS pending
FROM counted FULL JOIN ran USING (snapshot) LEFT JOIN views.snapshots USING (snapshot);

-- The rows of the latest snapshot that has any.
CREATE OR REPLACE TEMP VIEW latest AS
FROM (SELECT *, '' AS snapshot FROM queries)
WHERE snapshot = (SELECT arg_max(snapshot, snapshot_no) FROM progress WHERE finished > 0);
