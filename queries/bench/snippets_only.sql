-- The providers whose hits have no text, and are all shorter than what may be read of them.
SELECT asked.provider, max(length(concat(title, snippet))) AS longest
FROM asked JOIN results USING (query_id)
GROUP BY asked.provider HAVING count(text) = 0 AND longest < getvariable('text_chars') ORDER BY asked.provider;
