-- Retries and fallbacks: where rows were first sent, where they ended, and how many tries that took.
-- A retry is a second or later try at the same provider, also after a 429 or a resume.
WITH tries AS (
    SELECT snapshot,
           query_id,
           arg_min(provider, started_at) AS first_provider,
           count(*) AS tries,
           count(DISTINCT provider) AS providers,
           count(*) FILTER (outcome = 'rate_limited') AS rate_limited
    FROM (SELECT *, unnest(query_ids) AS query_id, '' AS snapshot FROM attempts WHERE purpose = 'search')
    GROUP BY snapshot, query_id
)
SELECT first_provider,
       provider AS final_provider,
       count(*) AS queries,
       count(*) FILTER (tries.tries > providers) AS retried,
       count(*) FILTER (providers > 1) AS fell_back,
       count(*) FILTER (status = 'failed') AS failed,
       sum(tries.tries)::BIGINT AS tries,
       sum(rate_limited)::BIGINT AS rate_limited,
       max(tries.tries) AS most_tries
FROM tries JOIN (SELECT *, '' AS snapshot FROM queries) USING (snapshot, query_id)
GROUP BY first_provider, provider
ORDER BY count(*) DESC, first_provider, final_provider;
