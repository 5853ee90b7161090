-- The latest rows that failed, taking each kind in turn so that the first few show them all.
SELECT query, location, device, kind, message
FROM latest JOIN (SELECT snapshot, query_id, kind, message FROM (SELECT *, '' AS snapshot FROM errors))
    USING (snapshot, query_id)
ORDER BY row_number() OVER (PARTITION BY kind ORDER BY query, location, device), kind;
