-- Six of the latest queries, picked by hash and so the same each time, with their top three hits.
WITH picked AS (
    SELECT snapshot, query_id, query, location, device, country, language, provider
    FROM latest WHERE status = 'ok' AND source <> 'duplicate'
    ORDER BY hash(query_id) LIMIT 6
)
SELECT query, concat_ws(' · ', location, device, country, language, picked.provider) AS setting,
       list({'position': coalesce(position, rank), 'title': left(title, 200), 'url': canonical_url,
             'domain': domain, 'snippet': left(snippet, 200)} ORDER BY rank) AS hits
FROM picked JOIN (SELECT *, '' AS snapshot FROM results WHERE rank <= 3) USING (snapshot, query_id)
GROUP BY snapshot, query_id, query, setting ORDER BY query, setting;
