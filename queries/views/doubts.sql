-- The answers that cannot tell whether a tracked site ranks: it is not among their hits, but a hidden hit may
-- be its page, and the same search has found it in another snapshot.
CREATE TABLE doubts AS
SELECT DISTINCT snapshot, query_id, site
FROM hidden_hits
JOIN tracked ON domain IS NULL OR ends_with('.' || domain, '.' || host)
JOIN searches USING (snapshot, query_id)
ANTI JOIN sightings USING (snapshot, query_id, site)
SEMI JOIN (SELECT search, site FROM sightings JOIN searches USING (snapshot, query_id)) USING (search, site);
