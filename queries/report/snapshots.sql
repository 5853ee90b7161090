-- The snapshots in order. One folder is a snapshot whose name is ''.
SELECT snapshot FROM snapshots ORDER BY nth;
