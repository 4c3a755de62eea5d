-- name: of_matching
-- After the `matching` query.
SELECT ARRAY(
    SELECT task_id FROM matching WHERE status IN ('failed', 'lost', 'rejected') ORDER BY first_seen_at, task_id
);

-- name: take_turn
-- Two retries that begin together must see each other's runs.
SELECT pg_advisory_xact_lock(hashtext('queuescope.retry'));

-- name: under_way
SELECT ARRAY(
    SELECT task_id FROM retry_targets
    WHERE operation_id = ANY(ARRAY(SELECT id FROM operations WHERE state = 'running' AND kind = 'retry'))
      AND task_id = ANY($1::text[])
);

-- name: begin
WITH begun AS (
    INSERT INTO operations (kind, scope, queue, permanent, list_keys, username, total, retry, lease_until)
    VALUES (
        'retry', 'runs', '', false, '{}', $1, cardinality($2::text[]), $3, clock_timestamp() + make_interval(secs => $4)
    )
    RETURNING *
), targets AS (
    INSERT INTO retry_targets
    SELECT id, place - 1, task_id FROM begun, unnest($2::text[]) WITH ORDINALITY AS wanted (task_id, place)
)
SELECT * FROM begun;

-- name: stop
UPDATE operations SET stopped_by = $2 WHERE id = $1 AND phase = 'broker' AND stopped_by IS NULL;

-- name: resume
-- Returns no row after a takeover. Locking waits for a batch that the former attempt is just committing.
SELECT retry, affected, chunks FROM operations WHERE id = $1 AND attempt = $2 FOR NO KEY UPDATE;

-- name: last_batch
SELECT number, messages FROM retry_batches WHERE operation_id = $1;

-- name: is_stopped
SELECT stopped_by IS NOT NULL FROM operations WHERE id = $1;

-- name: next_targets
SELECT ARRAY(
    SELECT task_id FROM retry_targets WHERE operation_id = $1 AND position >= $2 AND position < $2 + $3
    ORDER BY position
);

-- name: add_batch
-- Returns no row after a takeover. A batch in which every run was skipped gets no number.
WITH counted AS (
    UPDATE operations SET
        retry = $3, affected = affected + cardinality($4::text[]), runs_changed = runs_changed + cardinality($4),
        chunks = chunks + sign(cardinality($4)), chunks_marked = chunks + sign(cardinality($4))
    WHERE id = $1 AND attempt = $2 AND phase = 'broker'
    RETURNING chunks, affected
), listed AS (
    INSERT INTO operation_chunks (operation_id, number, first_position, size, list_index, is_marked, task_ids, task_names)
    SELECT $1, chunks - 1, affected - cardinality($4), cardinality($4), 0, true, $4, '{}' FROM counted
    WHERE cardinality($4) > 0
), stored AS (
    INSERT INTO retry_batches SELECT $1, chunks - 1, $5 FROM counted WHERE cardinality($4) > 0
    ON CONFLICT (operation_id) DO UPDATE SET number = excluded.number, messages = excluded.messages
), reopened AS (
    UPDATE kept_messages SET is_open = true WHERE task_id = ANY($4::text[])
)
SELECT chunks FROM counted;

-- name: clean_up
WITH batch AS (DELETE FROM retry_batches WHERE operation_id = $1)
DELETE FROM retry_targets WHERE operation_id = $1;
