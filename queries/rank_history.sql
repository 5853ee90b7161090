-- Each domain's best position for each search, snapshot by snapshot, and how it moved.
-- :domain  Domains, paths or URLs, with commas between. By default, the five domains with the most hits.
-- A featured snippet is position 1, with `featured` true. `best_position` is the best up to that snapshot.
-- A search is compared with its last fresh answer from the same provider, in the snapshot `compared_with`.
-- `change` is positive for a rise. `movement` is:
--   up, down, same   found both times; only these have a `change`
--   new, lost        found only now, or only then
--   absent           found neither time
--   unknown          found once, at a position that the other answer's hits do not reach; or it may be
--                    behind a link whose address Google hid
--   first            there is no earlier answer
--   cached           the answer is no newer than an earlier snapshot's, so it shows no movement
--   failed, pending  there is no answer; `position` and `fetched_at` are null
SELECT nullif(snapshot, '') AS snapshot, query, location, device, site AS domain, position, url, change, fetched_at,
       movement, previous_position, compared_with, country, language, provider, featured, best_position
FROM views.site_positions
ORDER BY snapshot_no, query, location, device, country, language, search, site;
