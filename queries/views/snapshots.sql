-- The snapshots, numbered in the order in which they were started, with the search options of each.
CREATE TABLE snapshots AS
SELECT snapshot,
       min(coalesce(started_at, finished_at)) AS started,
       row_number() OVER (ORDER BY started, length(snapshot), snapshot) AS nth,
       coalesce(arg_max(try(settings -> 'search'), started_at), '{}') AS options
FROM (SELECT *, '' AS snapshot FROM (FROM runs WHERE command IS NULL UNION ALL BY NAME FROM queries))
GROUP BY snapshot;
