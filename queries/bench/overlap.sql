-- The mean Jaccard overlap of two providers' documents, over the queries for which both have hits.
WITH found AS (SELECT provider, item, list(DISTINCT document) AS documents FROM hits GROUP BY provider, item)
SELECT a.provider, b.provider, count(*),
       avg(len(list_intersect(a.documents, b.documents)) / len(list_distinct(a.documents || b.documents)))
FROM found a JOIN found b ON a.item = b.item AND a.provider < b.provider
GROUP BY ALL
ORDER BY ALL;
