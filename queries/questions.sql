-- What people also ask, and related searches, that are not yet in the list: a file that `run` reads.
-- :kind  Only people_also_ask, or only related_search. By default, both.
-- Case, spacing and sentence punctuation make no new question. `seen_for` is how many of the list's queries
-- showed it, in any place or snapshot, and `seen_with` is one of those.
WITH kinds AS (
    SELECT CASE WHEN getvariable('kind') IS NULL OR kind = getvariable('kind') THEN kind
                WHEN getvariable('kind') NOT IN ('people_also_ask', 'related_search')
                THEN error('--set kind: the kind must be people_also_ask or related_search') END AS kind
    FROM (VALUES ('people_also_ask'), ('related_search')) known(kind)
), texts AS (
    -- Folding is the slow part, so each distinct text is folded once.
    SELECT title AS text, min(kind) AS kind, list(hash(lower(query))) AS seeds, min(query) AS seed
    FROM (SELECT *, '' AS snapshot FROM features)
    SEMI JOIN kinds USING (kind)
    JOIN (SELECT *, '' AS snapshot FROM queries) USING (snapshot, query_id)
    GROUP BY title
    UNION ALL
    SELECT query, NULL, NULL, NULL
    FROM (SELECT query FROM queries UNION SELECT query FROM inputs)
    WHERE EXISTS (FROM features)
)
SELECT min(trim(regexp_replace(text, '[\s\pZ]+', ' ', 'g'))) AS query,
       min(kind) AS kind,
       list_unique(flatten(list(seeds))) AS seen_for,
       min(seed) AS seen_with
FROM (SELECT *, views.normalised(text) AS same FROM texts)
WHERE same <> ''
GROUP BY same
HAVING count(kind) = count(*)
ORDER BY seen_for DESC, query;
