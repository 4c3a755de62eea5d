-- name: lock
-- The limit frees the lock of a writer that has frozen or lost its network.
UPDATE run_writers SET previous = latest, latest = pg_current_xact_id()
RETURNING previous::text, latest::text, set_config('idle_in_transaction_session_timeout', '10s', true);

-- name: use_indexes
-- Planning for arrays of thousands of values would cost more than the work, and a plan made while a
-- table was small must not go on scanning it.
SET LOCAL plan_cache_mode = force_generic_plan;
SET LOCAL enable_seqscan = off;
SET LOCAL enable_bitmapscan = off;
SET LOCAL enable_hashjoin = off;
SET LOCAL enable_mergejoin = off;

-- name: segments
SELECT name, kind, sealed_at IS NULL AND is_converted = $1 AS is_open, id_filter IS NOT NULL AS has_filter
FROM run_segments;

-- name: id_filter
SELECT id_filter FROM run_segments WHERE name = $1;

-- name: read
SELECT {columns} FROM {table} WHERE task_id = ANY($1::text[]);

-- name: remove
DELETE FROM {table} WHERE task_id = ANY($1::text[]);

-- name: advance
UPDATE live_runs SET
    status = new.status, worker = new.worker, sent_at = new.sent_at, received_at = new.received_at,
    started_at = new.started_at, eta = new.eta, last_event_at = new.last_event_at, retries = new.retries,
    wait_seconds = new.wait_seconds, buffer_wait_seconds = new.buffer_wait_seconds, history = new.history
FROM unnest($1::run_progress[]) AS new
WHERE live_runs.task_id = new.task_id COLLATE "C";

-- name: count
UPDATE run_segments SET runs = runs + ($2::bigint[])[array_position($1::text[], name COLLATE "default")]
WHERE name = ANY($1::text[]);
