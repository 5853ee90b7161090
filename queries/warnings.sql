-- The rows' warnings, counted by kind.
-- A warning is a fixed phrase, its kind, which details in brackets may follow.
SELECT split_part(warning, ' (', 1) AS kind, count(DISTINCT query_id) AS queries, min(warning) AS example
FROM (SELECT query_id, unnest(warnings) AS warning FROM queries)
GROUP BY kind
ORDER BY queries DESC, kind;
