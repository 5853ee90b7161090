-- Views for the other files. `t` is seconds of running time: a folder's runs are laid end to end.
CREATE OR REPLACE TEMP VIEW run_spans AS
SELECT run_id, epoch_us(min(started_at)) AS first_us, epoch_us(max(started_at)) - first_us AS length_us,
       (sum(length_us) OVER (ORDER BY first_us, run_id) - length_us)::BIGINT AS offset_us
FROM attempts GROUP BY run_id;

CREATE OR REPLACE TEMP VIEW timeline AS
SELECT *, (offset_us + epoch_us(started_at) - first_us) / 1e6 AS t FROM attempts JOIN run_spans USING (run_id);
