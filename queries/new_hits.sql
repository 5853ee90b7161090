-- The hits that no earlier snapshot had for their search.
-- :snapshot  Show only this snapshot's, or the `latest` one's. By default, all.
-- A page is the same whatever its scheme, `www.` or final slash. All the hits of a search's first answer are
-- new.
WITH firsts AS (
    SELECT min(snapshot_no) AS snapshot_no, search,
           unnest(arg_min(
               {snapshot: snapshot, query: query, url: url, title: title, published_at: published_at, rank: rank},
               (snapshot_no, rank)
           ))
    FROM (SELECT *, '' AS snapshot FROM results) JOIN views.searches USING (snapshot, query_id)
    GROUP BY search, rtrim(regexp_replace(canonical_url, '^https?://(www\.)?', ''), '/')
), wanted AS (
    SELECT CASE WHEN name IN (SELECT snapshot FROM views.snapshots) OR name IS NULL THEN name
                WHEN name = 'latest' THEN (SELECT arg_max(snapshot, snapshot_no) FROM views.snapshots)
                ELSE error(format('--set snapshot: there is none called "{}". Give a folder''s name, or latest.', name)) END
           AS name
    FROM (SELECT getvariable('snapshot')::VARCHAR AS name)
)
SELECT nullif(snapshot, '') AS snapshot, query, url, title, published_at
FROM firsts JOIN wanted ON coalesce(firsts.snapshot = name, true)
ORDER BY snapshot_no, query, search, rank;
