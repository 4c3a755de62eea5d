-- name: list
SELECT kind, task_name, value, given_by, given_at FROM standing_orders
WHERE value IS NOT NULL OR changed <> '{}' ORDER BY kind, task_name;

-- name: events_turned_on
SELECT jsonb_object_keys(changed) AS name FROM standing_orders WHERE kind = 'events' AND value IS NOT NULL;

-- name: give
INSERT INTO standing_orders (kind, task_name, value, given_by) VALUES ($1, $2, $3, $4)
ON CONFLICT (kind, task_name) DO UPDATE SET value = $3, given_by = $4, given_at = clock_timestamp();

-- name: lock
-- Workers that are long gone are dropped, or every replaced pod would stay.
SELECT value, (
    SELECT coalesce(jsonb_object_agg(key, value), '{}') FROM jsonb_each(changed) WHERE key IN (SELECT name FROM workers)
) AS changed
FROM standing_orders WHERE kind = $1 AND task_name = $2 FOR UPDATE;

-- name: note_changed
UPDATE standing_orders SET changed = $3 WHERE kind = $1 AND task_name = $2;
