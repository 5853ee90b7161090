-- Each answer's weight: the number in its row's column that the parameter `volume` names. With none, it is
-- empty. Like with like, a search has its latest volume in every snapshot, so that new estimates move no
-- trend. A blank weighs nothing. Volumes are whole, so 1,200 and 1.200 are both 1.2K.
CREATE TABLE views.volumes AS
WITH cells AS (
    SELECT snapshot, search_key, query_id, query,
           list_filter(json_keys(extra), lambda name: lower(name) = lower(getvariable('volume')::VARCHAR))[1] AS name,
           trim(extra ->> ('/' || replace(replace(name, '~', '~0'), '/', '~1'))) AS cell
    FROM (SELECT *, '' AS snapshot FROM main.queries)
    WHERE getvariable('volume') IS NOT NULL
), numbers AS (
    SELECT *, upper(regexp_replace(cell, '^<|[\s\pZ''’]', '', 'g')) AS digits,
           CASE WHEN coalesce(digits, '') IN ('', '-', '--', '–', '—', 'N/A', 'NA') THEN NULL
                WHEN regexp_full_match(digits, '[1-9]\d{0,2}([,.]\d{2,3})*[,.]\d{3}') THEN
                    translate(digits, ',.', '')::DOUBLE
                WHEN regexp_full_match(digits, '\d{1,15}([,.]\d+)?[KM]?') THEN
                    translate(digits, ',KM', '.')::DOUBLE
                    * CASE digits[-1] WHEN 'K' THEN 1e3 WHEN 'M' THEN 1e6 ELSE 1 END
                ELSE error(format(
                    '--set volume: "{}" has "{}" under {}, which is not one number.', left(query, 80), left(cell, 40), name
                )) END AS volume
    FROM cells
), own AS (
    SELECT snapshot, query_id, max(volume) OVER (PARTITION BY snapshot, search_key) AS volume
    FROM numbers
    QUALIFY CASE WHEN count(volume) OVER () > 0 THEN true ELSE error(format(
        '--set volume: no row has a number under "{}". The other columns of the lists are: {}.', getvariable('volume'),
        (SELECT coalesce(string_agg(DISTINCT name, ', ' ORDER BY name), 'none')
         FROM (SELECT unnest(json_keys(extra)) AS name FROM main.queries))
    )) END
)
SELECT snapshot, query_id,
       if(coalesce(getvariable('like_for_like')::BOOLEAN, true),
          arg_max(volume, snapshot_no) OVER (PARTITION BY search), volume) AS volume
FROM views.searches JOIN own USING (snapshot, query_id);
