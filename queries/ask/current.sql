-- The table `answers` as it should be now: a row for each field of each row of the latest list.
-- An answer follows its row when the list is reordered, lapses when a cell of its question is edited,
-- and takes the latest reply that has been journaled under its key.
WITH fields AS (
    SELECT DISTINCT field, type, position, model FROM answers
), list AS (
    SELECT row_number, min(query_id) AS query_id FROM inputs GROUP BY ALL
), kept AS (
    SELECT DISTINCT ON (inputs.row_number, field) answers.* REPLACE (inputs.row_number AS row_number),
           struct_pack(status, value, quote, url, reason, confidence, sources) AS finding
    FROM answers JOIN inputs USING (query_id)
    WHERE answers.cells IS NULL OR json_contains(inputs.cells, answers.cells)
), replies AS (
    SELECT key, sum(cost_usd) AS cost_usd,
           arg_max(struct_pack(status, value, quote, url, reason, confidence, sources), finished_at) AS finding
    FROM model_replies SEMI JOIN answers USING (key) GROUP BY key
)
SELECT row_number, coalesce(kept.query_id, list.query_id) AS query_id, field,
       coalesce(replies.finding, kept.finding) AS finding, fields.model,
       -- Rows that are alike share one reply, which the first of them paid for.
       CASE WHEN row_number() OVER (PARTITION BY key ORDER BY row_number) = 1
            THEN coalesce(replies.cost_usd, 0) ELSE 0 END AS cost_usd,
       fields.type, question, fields.position, key, cells
FROM list CROSS JOIN fields LEFT JOIN kept USING (row_number, field) LEFT JOIN replies USING (key)
