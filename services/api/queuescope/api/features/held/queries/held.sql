-- name: list_runs
SELECT task_id, status, last_event_at, cancel_requested_at FROM runs WHERE task_id = ANY($1::text[]);
