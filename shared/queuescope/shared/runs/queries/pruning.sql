-- name: segments
SELECT name, kind, is_converted, runs, sealed_at IS NULL AS is_open, date_part('epoch', now() - newest_at) AS age_seconds
FROM run_segments WHERE kind <> 'unconverted';

-- name: is_all_expired
SELECT EXISTS (SELECT FROM {table}) AND NOT EXISTS (
    SELECT FROM (SELECT * FROM {table} ORDER BY first_seen_at DESC OFFSET 0) AS newest_first
    WHERE greatest(last_event_at, finished_at) >= now() - make_interval(secs => $1)
);

-- name: is_open
SELECT sealed_at IS NULL FROM run_segments WHERE name = $1;

-- name: delete_rows
-- A task with a distant ETA can outlive the retention before it has even started.
WITH deleted AS (
    DELETE FROM {table} WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM {table}
        WHERE first_seen_at < now() - make_interval(secs => $1)
          AND greatest(last_event_at, coalesce(finished_at, eta)) < now() - make_interval(secs => $1)
          AND (status = 'succeeded') = $4
        ORDER BY first_seen_at LIMIT $2
    ))
    RETURNING 1
), counted AS (
    UPDATE run_segments SET runs = runs - (SELECT count(*) FROM deleted)
    WHERE name = $3 AND EXISTS (SELECT FROM deleted)
)
SELECT count(*) FROM deleted;
