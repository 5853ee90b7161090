-- One provider's rankings for a TREC run file. A document is named as the qrels name theirs.
WITH named AS (
    SELECT hits.item, hits.rank,
           coalesce(
               written,
               CASE WHEN made_up OR EXISTS (FROM gold WHERE kind = 'qrel' AND name = written) THEN provider_id END,
               canonical_url
           ) AS name
    FROM hits LEFT JOIN (FROM matches WHERE system = 'provider' AND kind = 'qrel') USING (provider, item, rank)
    WHERE provider = $provider AND rank <= getvariable('depth')
)
SELECT item, name, min(rank) AS best FROM named GROUP BY item, name ORDER BY item, best;
