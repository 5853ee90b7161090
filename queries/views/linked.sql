-- Chain-linking. `measured` names a table of (domain, figure, point, value), with a row for every point. The
-- figure 'mean' is a position, and any other is a share from 0 to 1. It gives each snapshot's `figures` by
-- name.
--
-- From a snapshot's first point to its second only the searches change, so that jump is no movement. The
-- jumps are taken out, forwards and backwards from the anchor. Where a snapshot has one point, nothing
-- changes.
CREATE MACRO linked(measured) AS TABLE
WITH filled AS (
    -- A mean of nothing is null. It takes its neighbour's value, so that the chain holds.
    SELECT domain, figure, point, anchor,
           coalesce(last(value IGNORE NULLS) OVER (series ROWS UNBOUNDED PRECEDING),
                    first(value IGNORE NULLS) OVER (series ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)) AS value
    FROM query_table(measured) JOIN points USING (point)
    WINDOW series AS (PARTITION BY domain, figure ORDER BY point)
), jumps AS (
    SELECT *, if(point % 2 = 1, value - lag(value) OVER (PARTITION BY domain, figure ORDER BY point), 0) AS jump
    FROM filled
), shifts AS (
    SELECT *, sum(coalesce(jump, 0)) OVER (PARTITION BY domain, figure ORDER BY point) AS shift FROM jumps
), levelled AS (
    -- The rounding takes off the error of adding in different orders.
    SELECT *, round(value - shift + max(shift) FILTER (anchor) OVER (PARTITION BY domain, figure), 9) AS level
    FROM shifts
    QUALIFY point = min(point) OVER (PARTITION BY point // 2)
)
SELECT point // 2 AS nth, domain,
       map(list(figure), list(CASE WHEN figure = 'mean' THEN if(level < 1, 1, level)
                                   ELSE least(greatest(level, 0), 1) END)) AS figures
FROM levelled GROUP BY ALL;
