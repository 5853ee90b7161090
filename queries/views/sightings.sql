-- The placings of each tracked site.
CREATE TABLE sightings AS
WITH on_its_host AS MATERIALIZED (
    SELECT snapshot, query_id, site, position, url, featured, page, path, query, is_page, domain = host AS same_host
    FROM placings JOIN tracked ON ends_with('.' || domain, '.' || host)
), addresses AS (
    -- The path with no final slash, and the parameters.
    SELECT *,
           regexp_replace(coalesce(try(url_decode(page)), page), '^[^/]*//[^/?]*([^?]*?)/*(\?|$)', '\1\2') AS address,
           split_part(address, '?', 1) AS page_path
    FROM on_its_host WHERE is_page OR path <> ''
)
SELECT snapshot, query_id, site, position, url, featured FROM on_its_host WHERE NOT is_page AND path = ''
UNION ALL
SELECT snapshot, query_id, site, position, url, featured FROM addresses
WHERE if(is_page, same_host AND path || query IN (address, page_path), starts_with(page_path || '/', path || '/'));
