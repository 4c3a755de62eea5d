-- name: due
-- An open segment is sealed at $1 runs, or at a sixteenth of its kind's, so that their number grows only with
-- the logarithm of the history. With $2 runs, it is sealed once it is a share of its retention old,
-- or if it is among $5.
SELECT kind, is_converted FROM run_segments AS open
WHERE sealed_at IS NULL AND (
    runs >= greatest($1, (SELECT sum(runs) / 16 FROM run_segments WHERE kind = open.kind))
    OR runs >= $2 AND NOT is_converted AND opened_at < now() - make_interval(
        secs => nullif(CASE kind WHEN 'succeeded' THEN $3::float8 ELSE $4::float8 END, 0)
    )
    OR runs >= $2 AND name = ANY($5::text[])
);

-- name: converting
SELECT name FROM run_segments WHERE is_converted AND sealed_at IS NULL AND runs >= $1;

-- name: span_days
SELECT date_part('epoch', max(first_seen_at) - min(first_seen_at)) / 86400 FROM {table};

-- name: open
SELECT open_run_segment($1, $2);

-- name: unsummarized
SELECT name, runs FROM run_segments WHERE sealed_at IS NOT NULL AND id_filter IS NULL AND kind <> 'unconverted';

-- name: ids_after
SELECT array_agg(convert_to(task_id, 'UTF8')), max(coalesce(last_event_at, finished_at)),
       max(CASE WHEN marked_at IS NOT NULL THEN finished_at END)
FROM {table} WHERE ctid >= $1::tid AND ctid < $2::tid;

-- name: pages
SELECT coalesce(pg_relation_size(to_regclass($1)), 0) / current_setting('block_size')::integer;

-- name: summarize
-- No event in it is really later than its sealing, whatever a worker's clock said.
UPDATE run_segments SET id_filter = $2, newest_at = least($3, sealed_at) WHERE name = $1;

-- name: wait_briefly
-- Readers queue up behind a request for a whole table, so it must not wait for a long query or a backup.
SET LOCAL lock_timeout = '300ms';

-- name: drop
SELECT drop_run_segment($1);

-- name: file_away
WITH taken AS (
    DELETE FROM live_runs WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM live_runs
        WHERE status NOT IN ('queued', 'started', 'retried') AND (status = 'succeeded') = ($1 = 'succeeded')
          AND (marked_at IS NULL OR marked_at < now() - make_interval(secs => $2))
        LIMIT $3
    ))
    RETURNING {columns}
), added AS (
    INSERT INTO {table} ({columns}) SELECT {columns} FROM taken ORDER BY first_seen_at
)
UPDATE run_segments SET runs = runs + (SELECT count(*) FROM taken)
WHERE kind = $1 AND sealed_at IS NULL AND NOT is_converted
RETURNING (SELECT count(*) FROM taken);

-- name: open_name
SELECT name FROM run_segments WHERE kind = $1 AND sealed_at IS NULL AND NOT is_converted;

-- name: live_is_bloated
-- Copying holds up readers, so only a table with few runs is compacted.
SELECT CASE WHEN pg_total_relation_size('live_runs') < $1 THEN false ELSE (
    SELECT count(*) < $2 AND pg_total_relation_size('live_runs') > 8 * coalesce(sum(pg_column_size(some_runs)), 0)
    FROM (SELECT * FROM live_runs LIMIT $2) AS some_runs
) END;

-- name: compact_live
SELECT compact_live_runs();
