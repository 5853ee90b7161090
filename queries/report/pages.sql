-- The pages that were tried, by outcome and reader.
SELECT status, service, count(*) AS pages, sum(length_tokens) AS tokens, min(error) AS example_error
FROM pages GROUP BY status, service ORDER BY count(*) DESC, status, service;
