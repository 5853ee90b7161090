-- The placings of each tracked site.
CREATE TABLE sightings AS
SELECT snapshot, query_id, site, position, url, featured
FROM (
    SELECT *, regexp_replace(coalesce(try(url_decode(page)), page), '^[^/]*//[^/?]*([^?]*?)/*(\?|$)', '\1\2') AS address,
           split_part(address, '?', 1) AS page_path
    FROM placings JOIN tracked ON ends_with('.' || domain, '.' || host)
)
WHERE CASE WHEN is_page THEN domain = host AND path || query IN (address, page_path)
           ELSE path = '' OR starts_with(page_path || '/', path || '/') END;
