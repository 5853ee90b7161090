-- The hits whose address Google hid behind a /goto link. `domain` is null unless the reply showed the site.
CREATE VIEW hidden_hits AS
SELECT snapshot, query_id, domain, position FROM (SELECT *, '' AS snapshot FROM features) WHERE kind = 'hidden_hit';
