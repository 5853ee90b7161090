-- The rows' warnings, counted by kind.
-- A warning is a fixed phrase, its kind, which details in brackets may follow.
SELECT split_part(warning, ' (', 1) AS kind,
       count(DISTINCT (snapshot, query_id)) AS queries,
       min(warning) AS example
FROM (SELECT *, unnest(warnings) AS warning, '' AS snapshot FROM queries)
GROUP BY kind
ORDER BY queries DESC, kind;
