-- The positions in the latest snapshot that has a fresh answer.
CREATE VIEW present AS
FROM views.site_positions WHERE snapshot_no = (SELECT max(snapshot_no) FROM views.searches WHERE state = 'fresh');
