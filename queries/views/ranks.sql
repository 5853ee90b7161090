-- Which pages hold which positions, and where the tracked sites stand among them.

-- The hits whose address Google hid behind a /goto link. `domain` is null unless the reply showed the site.
CREATE VIEW views.hidden_hits AS
SELECT snapshot, query_id, domain, position
FROM (SELECT *, '' AS snapshot FROM main.features) WHERE kind = 'hidden_hit';

-- Every page that holds a position: the hits, and a featured snippet (an answer box with a link) at position
-- 1. The hits keep the provider's own positions. A page that is both counts once, as the snippet.
-- A hidden hit counts for its domain, where that is known, and has no `url` or `page`.
CREATE VIEW views.ranked_pages AS
WITH snippets AS (
    SELECT snapshot, query_id, domain, url, split_part(url, '#', 1) AS page
    FROM (SELECT *, '' AS snapshot FROM main.features)
    WHERE kind = 'answer_box' AND position = 1 AND domain IS NOT NULL
)
SELECT snapshot, query_id, domain, url, page, 1 AS position, true AS featured FROM snippets
UNION ALL
SELECT hits.snapshot, hits.query_id, hits.domain, hits.url, canonical_url, coalesce(position, rank), false
FROM (SELECT *, '' AS snapshot FROM main.results) hits
LEFT JOIN snippets USING (snapshot, query_id)
WHERE page IS NULL OR page NOT IN (canonical_url, split_part(hits.url, '#', 1))
UNION ALL
SELECT snapshot, query_id, domain, NULL, NULL, position, false FROM views.hidden_hits WHERE domain IS NOT NULL;

-- What the parameter `domain` names, numbered in its order. By default, the five domains with the most hits.
--   a.org                 the domain and its subdomains
--   a.org/blog            that page and those under it; so is a URL that ends in a slash
--   https://a.org/post    that page alone, whatever the scheme and `www.`
-- Hits have their hosts in ASCII. `querymill` gives that form of each host in the variable `ascii_hosts`.
CREATE TABLE views.tracked_sites AS
WITH asked AS (
    SELECT trim(entry) AS entry, site_no
    FROM unnest(string_split(getvariable('domain')::VARCHAR, ',')) WITH ORDINALITY named(entry, site_no)
    UNION ALL (
        SELECT domain, row_number() OVER (ORDER BY count(*) DESC, domain) AS site_no
        FROM main.results WHERE getvariable('domain') IS NULL GROUP BY domain QUALIFY site_no <= 5
    )
), parts AS (
    SELECT site_no, unnest(regexp_extract(
        entry, '(?i)^(https?://)?(?:www\.|\*?\.)?(\[.*?\]|[^/?#]*?)\.?(?::\d+)?(/[^?#]*?)?\*?(\?[^#]*)?(?:#.*)?$',
        ['scheme', 'written_host', 'written_path', 'written_query']
    ))
    FROM asked
)
SELECT DISTINCT ON (host, path, query, is_page)
       site_no,
       if(is_page, lower(scheme), '') || lower(written_host) || rtrim(written_path, '/') || written_query AS site,
       coalesce(string_split(getvariable('ascii_hosts')::VARCHAR, ',')[site_no], lower(written_host)) AS host,
       path, query, is_page
FROM (
    SELECT *, rtrim(coalesce(try(url_decode(written_path)), written_path), '/') AS path,
           coalesce(try(url_decode(written_query)), written_query) AS query,
           query <> '' OR (scheme <> '' AND path <> '' AND NOT ends_with(written_path, '/')) AS is_page
    FROM parts
)
ORDER BY site_no;

-- The ranked pages that belong to each tracked site.
CREATE TABLE views.site_hits AS
WITH on_its_host AS MATERIALIZED (
    SELECT snapshot, query_id, site, position, url, featured, page, path, query, is_page, domain = host AS same_host
    FROM views.ranked_pages JOIN views.tracked_sites ON ends_with('.' || domain, '.' || host)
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

-- The answers that cannot tell whether a tracked site ranks: it is not among their hits, but a hidden hit may
-- be its page, and the same search has found it in another snapshot.
CREATE TABLE views.unclear_answers AS
SELECT DISTINCT snapshot, query_id, site
FROM views.hidden_hits
JOIN views.tracked_sites ON domain IS NULL OR ends_with('.' || domain, '.' || host)
JOIN views.searches USING (snapshot, query_id)
ANTI JOIN views.site_hits USING (snapshot, query_id, site)
SEMI JOIN (SELECT search, site FROM views.site_hits JOIN views.searches USING (snapshot, query_id))
    USING (search, site);

-- Each tracked site's best position in each search of each snapshot, against the search's last fresh answer
-- from the same provider. ../rank_history.sql says what `movement` means.
CREATE TABLE views.site_positions AS
WITH best AS (
    SELECT snapshot, query_id, site, min(position) AS position, bool_or(featured) AS featured,
           arg_min_null(url, (position, NOT featured, url)) AS url
    FROM views.site_hits GROUP BY snapshot, query_id, site
), compared AS (
    SELECT searches.*, site, site_no, position, url, if(answered, coalesce(featured, false), NULL) AS featured,
           if(state = 'fresh', lag(snapshot) OVER history, NULL) AS compared_with,
           if(state = 'fresh', lag(position) OVER history, NULL) AS previous_position,
           is_unclear, lag(is_unclear) OVER history AS was_unclear,
           lag(last_position) OVER history AS previous_last_position,
           lag(depth) OVER history AS previous_depth,
           min(position) OVER (PARTITION BY search, site ORDER BY snapshot_no) AS best_position
    FROM views.searches CROSS JOIN (SELECT site, site_no FROM views.tracked_sites)
    LEFT JOIN best USING (snapshot, query_id, site)
    LEFT JOIN (SELECT *, true AS is_unclear FROM views.unclear_answers) USING (snapshot, query_id, site)
    WINDOW history AS (PARTITION BY search, provider, site, state ORDER BY snapshot_no)
)
SELECT * EXCLUDE (was_unclear, previous_last_position, previous_depth),
       previous_position - position AS change,
       CASE WHEN state <> 'fresh' THEN state
            WHEN compared_with IS NULL THEN 'first'
            WHEN change IS NOT NULL THEN CASE sign(change) WHEN 1 THEN 'up' WHEN -1 THEN 'down' ELSE 'same' END
            WHEN is_unclear OR was_unclear THEN 'unknown'
            WHEN position > coalesce(previous_last_position, previous_depth) THEN 'unknown'
            WHEN previous_position > coalesce(last_position, depth) THEN 'unknown'
            WHEN position IS NOT NULL THEN 'new'
            WHEN previous_position IS NOT NULL THEN 'lost'
            ELSE 'absent' END AS movement
FROM compared;
