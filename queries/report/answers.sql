-- How each field of `ask` came out, with the first of its values.
SELECT field, string_agg(DISTINCT model, ', ') AS model,
       count(*) FILTER (status = 'ok') AS ok, count(*) FILTER (status = 'not_found') AS not_found,
       count(*) FILTER (status = 'unsupported') AS unsupported, count(*) FILTER (status = 'failed') AS failed,
       count(*) FILTER (status = 'pending') AS pending, sum(cost_usd) AS cost_usd,
       arg_min(value, row_number) AS example
FROM answers GROUP BY field ORDER BY min(position), field;
