-- The hits of a benchmark's distinct queries, each with the names that it can be known by.
-- Given: the tables asked and gold, and the functions page_key and passage of pipeline/bench/gold.py.
-- For a document with no URL, an engine's adapter makes one up that holds the host and the index. Such a
-- document is told by its id instead, and so is the same id from any other provider.
CREATE TEMP TABLE hits AS
WITH answers AS (
    SELECT item, list(' ' || name || ' ') AS phrases FROM gold WHERE kind = 'answer' GROUP BY item
), found AS (
    SELECT item, asked.provider, rank, provider_id, canonical_url, page_key(canonical_url) AS page,
           provider_id IS NOT NULL
               AND regexp_matches(canonical_url, '/(indexes/[^/]+/documents|_doc)/[^/]+$') AS made_up,
           phrases,
           CASE WHEN phrases IS NOT NULL THEN
               passage([coalesce(title, ''), coalesce(snippet, ''), left(coalesce(text, ''), 8 * chars)], chars)
           END AS words
    FROM asked JOIN results USING (query_id) LEFT JOIN answers USING (item),
         (SELECT getvariable('text_chars')::BIGINT AS chars)
    WHERE item < getvariable('items')
)
SELECT item, provider, rank, provider_id, canonical_url, page, made_up,
       CASE WHEN bool_or(made_up) OVER (PARTITION BY item, provider_id) THEN 'id ' || provider_id
            ELSE page END AS document,
       EXISTS (FROM unnest(phrases) AS each_of(phrase) WHERE contains(words, phrase)) AS has_answer
FROM found;
