-- The positions in the latest snapshot that has a fresh answer.
CREATE VIEW present AS FROM positions WHERE nth = (SELECT max(nth) FROM searches WHERE state = 'fresh');
