-- Every judged query's score on every metric: for each provider, for their rank fusion, and for all their
-- hits pooled. A query with no answer scores 0. Those of qrels are as trec_eval defines them, at the depth.
CREATE TEMP TABLE matches AS
WITH shown AS (
    FROM hits WHERE rank <= getvariable('depth')
), fused AS (
    -- Reciprocal rank fusion, with its usual constant. A hash breaks ties, so that no provider wins them.
    SELECT item, document,
           row_number() OVER (PARTITION BY item ORDER BY round(sum(1 / (60 + best)), 12) DESC, md5(document))
               AS place
    FROM (SELECT item, document, min(rank) AS best FROM shown GROUP BY item, document, provider)
    GROUP BY item, document
), ranked AS (
    SELECT 'provider' AS system, * FROM shown
    UNION ALL
    SELECT system, shown.* REPLACE ('' AS provider, place AS rank)
    FROM shown JOIN fused USING (item, document), (VALUES ('fusion'), ('pooled')) AS blends(system)
    WHERE system = 'pooled' OR place <= getvariable('depth')
), matched AS (
    SELECT system, provider, item, kind, rank, name, grade, written
    FROM (SELECT *, unnest([page, provider_id]) AS name FROM ranked) JOIN gold USING (item, name)
    WHERE kind <> 'answer'
    QUALIFY row_number() OVER (PARTITION BY system, provider, item, kind, rank ORDER BY grade DESC, name) = 1
    UNION ALL
    SELECT system, provider, item, 'answer', rank, '', 1, '' FROM ranked WHERE has_answer
)
SELECT system, provider, item, kind, min(rank) AS rank, grade, written
FROM matched
GROUP BY system, provider, item, kind, name, grade, written;

CREATE TEMP TABLE marks AS
WITH ideal AS (
    SELECT item, kind, count(*) AS relevant,
           sum(grade / log2(place + 1)) FILTER (place <= getvariable('depth')) AS best_gain
    FROM (SELECT *, row_number() OVER (PARTITION BY item, kind ORDER BY grade DESC) AS place FROM gold)
    GROUP BY item, kind
), reached AS (
    SELECT system, provider, item, kind, count(*) AS found, 1 / min(rank) AS reciprocal_rank,
           sum(grade / log2(rank + 1) ORDER BY rank) AS gain, sum(so_far / rank ORDER BY rank) AS precisions
    FROM (
        SELECT *, row_number() OVER (PARTITION BY system, provider, item, kind ORDER BY rank) AS so_far
        FROM matches
    )
    GROUP BY system, provider, item, kind
), systems AS (
    SELECT DISTINCT 'provider' AS system, provider FROM asked
    UNION ALL VALUES ('fusion', ''), ('pooled', '')
), metrics AS (
    -- The reciprocal rank of the first kind of gold that there is goes by the name mrr.
    SELECT kind, CASE WHEN metric IN ('mrr', 'url_mrr', 'rr') AND place = min(place) OVER () THEN 'mrr'
                      ELSE metric END AS metric
    FROM (
        SELECT place, kind, unnest(names) AS metric
        FROM (VALUES (1, 'answer', ['answer_recall', 'mrr']),
                     (2, 'url', ['url_recall', 'url_mrr']),
                     (3, 'qrel', ['ndcg', 'recall', 'ap', 'rr', 'precision'])) AS kinds(place, kind, names)
        WHERE kind IN (SELECT kind FROM gold)
    )
)
SELECT system, provider, item, metric,
       coalesce(CASE WHEN metric = 'answer_recall' THEN found
                     WHEN metric IN ('url_recall', 'recall') THEN found / relevant
                     WHEN metric = 'ndcg' THEN gain / best_gain
                     WHEN metric = 'ap' THEN precisions / relevant
                     WHEN metric = 'precision' THEN found / getvariable('depth')
                     ELSE reciprocal_rank END, 0)::DOUBLE AS value
FROM systems CROSS JOIN ideal JOIN metrics USING (kind) LEFT JOIN reached USING (system, provider, item, kind);
