-- What the parameter `domain` names, in its order. By default, the five domains with the most hits.
--   a.org                 the domain and its subdomains
--   a.org/blog            that page and those under it; so is a URL that ends in a slash
--   https://a.org/post    that page alone, whatever the scheme and `www.`
-- Hits have their hosts in ASCII. `querymill` gives that form of each host in the variable `ascii_hosts`.
CREATE TABLE tracked AS
WITH asked AS (
    SELECT trim(entry) AS entry, place
    FROM unnest(string_split(getvariable('domain')::VARCHAR, ',')) WITH ORDINALITY named(entry, place)
    UNION ALL (
        SELECT domain, row_number() OVER (ORDER BY count(*) DESC, domain) AS place
        FROM results WHERE getvariable('domain') IS NULL GROUP BY domain QUALIFY place <= 5
    )
), parts AS (
    SELECT place, unnest(regexp_extract(
        entry, '(?i)^(https?://)?(?:www\.|\*?\.)?(\[.*?\]|[^/?#]*?)\.?(?::\d+)?(/[^?#]*?)?\*?(\?[^#]*)?(?:#.*)?$',
        ['scheme', 'written_host', 'written_path', 'written_query']
    ))
    FROM asked
)
SELECT DISTINCT ON (host, path, query, is_page)
       place,
       if(is_page, lower(scheme), '') || lower(written_host) || rtrim(written_path, '/') || written_query AS site,
       coalesce(string_split(getvariable('ascii_hosts')::VARCHAR, ',')[place], lower(written_host)) AS host,
       path, query, is_page
FROM (
    SELECT *, rtrim(coalesce(try(url_decode(written_path)), written_path), '/') AS path,
           coalesce(try(url_decode(written_query)), written_query) AS query,
           query <> '' OR (scheme <> '' AND path <> '' AND NOT ends_with(written_path, '/')) AS is_page
    FROM parts
)
ORDER BY place;
