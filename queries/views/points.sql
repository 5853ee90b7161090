-- The points of the basket. A linked trend is true to its `anchor`: the latest point that ends a step, and
-- has at least half as many searches as any other. So a snapshot that has only just begun does not set the
-- level.
CREATE TABLE points AS
SELECT *, point = max(point) FILTER (point % 2 = 0 AND 2 * size >= largest) OVER () AS anchor
FROM (SELECT point, count(*) AS size, max(size) OVER () AS largest FROM basket GROUP BY point);
