-- name: note_states
INSERT INTO run_states AS known (task_id, reported_at, state, meta, current, total)
SELECT * FROM unnest($1::text[], $2::timestamptz[], $3::text[], $4::text[], $5::float8[], $6::float8[])
ON CONFLICT (task_id) DO UPDATE SET
    reported_at = excluded.reported_at, stored_at = now(), state = excluded.state, meta = excluded.meta,
    current = excluded.current, total = excluded.total
WHERE excluded.reported_at > known.reported_at;
