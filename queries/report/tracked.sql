-- Views of `history`, which holds the rows of ../rank_history.sql. Domains keep the order in which they were named.
CREATE OR REPLACE TEMP TABLE tracked AS
SELECT domain, row_number() OVER (
    ORDER BY instr(
        regexp_replace(',' || lower(getvariable('domain')::VARCHAR), '\s|https?://|www\.|\*\.', '', 'g'), ',' || domain
    ), count(position) DESC, domain
) AS place
FROM history GROUP BY domain;

SET VARIABLE domain = (SELECT string_agg(domain, ',') FROM tracked);

CREATE OR REPLACE TEMP VIEW standings AS
SELECT history.*, nth, place, movement NOT IN ('failed', 'pending') AS answered,
       answered AND movement <> 'cached' AS fresh
FROM history JOIN snapshots ON snapshots.snapshot = coalesce(history.snapshot, '') JOIN tracked USING (domain);

-- The latest snapshot that has a fresh answer.
CREATE OR REPLACE TEMP VIEW present AS
FROM standings WHERE nth = (SELECT max(nth) FROM standings WHERE fresh);
