-- The snapshots in order. One folder is a snapshot whose name is ''.
SELECT snapshot FROM views.snapshots ORDER BY snapshot_no;
