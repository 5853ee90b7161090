-- Keywords that one page could serve: those that share several of their first ten URLs.
-- :shared  How many URLs two keywords must share, from 1 to 10. By default 3.
-- A cluster is all the keywords that such pairs link, directly or through others, and is named after its
-- shortest. Each snapshot, place, device, country and language is clustered apart. A keyword that matches
-- no other is a cluster of `size` 1; failed searches are left out, and duplicate rows count once.
--
-- No pairs are formed. Two keywords share N URLs exactly when they have a subset of N in common, and ten URLs
-- have at most 252 subsets of one size, so the work is the same however many keywords one URL ranks for.
WITH RECURSIVE choices AS (
    -- Each way to choose N of ten places, as bits.
    SELECT bits FROM range(1024) every(bits)
    WHERE bit_count(bits) = CASE
        WHEN getvariable('shared') IS NULL THEN 3
        WHEN regexp_full_match(getvariable('shared')::VARCHAR, '[1-9]|10') THEN getvariable('shared')::INTEGER
        ELSE error('--set shared: it must be a whole number from 1 to 10') END
), keywords AS MATERIALIZED (
    SELECT snapshot, snapshot_no, query_id, query, setting, location, device, country, language,
           row_number() OVER (ORDER BY length(query), query, snapshot, query_id)::INTEGER AS keyword
    FROM views.searches WHERE answered
), tops AS (
    -- URLs become 60-bit hashes, so that a subset is their sum. One that a single keyword has links nothing.
    SELECT keyword, list(hashed ORDER BY hashed) AS urls, 1 << count(*) AS bits_below
    FROM (
        SELECT keyword, hash([snapshot, setting, canonical_url]::VARCHAR) >> 4 AS hashed
        FROM (SELECT *, '' AS snapshot FROM results) JOIN keywords USING (snapshot, query_id)
        WHERE rank <= 10 AND coalesce(position, rank) <= 10
        QUALIFY count(*) OVER (PARTITION BY hashed) > 1
    )
    GROUP BY keyword
), subsets AS NOT MATERIALIZED (
    SELECT keyword,
           if(bits & 1, urls[1], 0) + if(bits & 2, urls[2], 0) + if(bits & 4, urls[3], 0)
           + if(bits & 8, urls[4], 0) + if(bits & 16, urls[5], 0) + if(bits & 32, urls[6], 0)
           + if(bits & 64, urls[7], 0) + if(bits & 128, urls[8], 0) + if(bits & 256, urls[9], 0)
           + if(bits & 512, urls[10], 0) AS subset
    FROM tops JOIN choices ON bits < bits_below
), links AS (
    -- Each keyword is linked to the first that has one of its subsets.
    SELECT DISTINCT keyword AS a, first AS b
    FROM subsets JOIN (SELECT subset, min(keyword) AS first FROM subsets GROUP BY 1 HAVING count(*) > 1) USING (subset)
    WHERE a <> b
), rounds(round, a, b) AS (
    -- In each round a group of keywords takes the least name among its own and its neighbours', and the names
    -- are hashed anew. That shrinks even a long chain by a steady factor, where passing names along it would
    -- take a round for each link.
    SELECT 0, hash(unnest([a, b])), hash(unnest([b, a])) FROM links
    UNION ALL (
        WITH renamed AS (SELECT a AS name, hash(least(a, min(b))) AS new FROM rounds GROUP BY a)
        SELECT DISTINCT round + 1, one.new, other.new
        FROM rounds JOIN renamed one ON one.name = a JOIN renamed other ON other.name = b
        WHERE one.new <> other.new
    )
), renamings AS MATERIALIZED (
    SELECT round, a AS name, hash(least(a, min(b))) AS new FROM rounds GROUP BY round, a
), names(keyword, round, name) AS (
    SELECT keyword, 0, hash(keyword) FROM keywords
    UNION ALL
    SELECT keyword, round + 1, new FROM names JOIN renamings USING (round, name)
), clustered AS (
    SELECT *, min(keyword) OVER members AS head, arg_min(query, keyword) OVER members AS cluster,
           count(*) OVER members AS size
    FROM keywords
    JOIN (SELECT keyword, max(round) AS round, arg_max(name, round) AS name FROM names GROUP BY 1) USING (keyword)
    WINDOW members AS (PARTITION BY round, name)
)
SELECT nullif(snapshot, '') AS snapshot, cluster, size, query, location, device, country, language
FROM clustered
ORDER BY snapshot_no, setting, size DESC, head, keyword;
