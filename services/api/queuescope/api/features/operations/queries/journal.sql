-- Statements that begin with $1 and $2, an operation and an attempt, change nothing after a takeover.

-- name: begin
-- Returns no row while another operation holds the queue.
INSERT INTO operations (
    kind, scope, queue, target, task_name, q, task_ids, permanent, list_keys, undo_of, username, total,
    message_ids, lease_until
)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, now() + make_interval(secs => $14))
ON CONFLICT (queue) WHERE phase = 'broker' AND kind <> 'retry' DO NOTHING
RETURNING *;

-- name: holder
SELECT id FROM operations WHERE queue = $1 AND phase = 'broker' AND kind <> 'retry';

-- name: take_over
UPDATE operations SET attempt = attempt + 1, lease_until = now() + make_interval(secs => $1)
WHERE id IN (
    SELECT id FROM operations WHERE state = 'running' AND lease_until < now() FOR NO KEY UPDATE SKIP LOCKED
)
RETURNING *;

-- name: renew
UPDATE operations SET lease_until = now() + make_interval(secs => $3), scanned = $4, missed = $5, total = $6
WHERE id = $1 AND attempt = $2 AND state = 'running';

-- name: has_left_broker
SELECT NOT EXISTS (SELECT FROM operations WHERE id = $1 AND phase = 'broker');

-- name: has_ended_here
SELECT EXISTS (SELECT FROM operations WHERE id = $1 AND phase IS DISTINCT FROM 'broker');

-- name: hand_over
UPDATE operations SET lease_until = now() + make_interval(secs => $3), trouble = $4
WHERE id = $1 AND attempt = $2 AND state = 'running';

-- name: give_up
UPDATE operations SET error = $3 WHERE id = $1 AND attempt = $2;

-- name: note_rollback
UPDATE operations SET rolled_back = true WHERE id = $1 AND attempt = $2;

-- name: note_lost
UPDATE operations SET lost = $3 WHERE id = $1 AND attempt = $2;

-- name: count_held
UPDATE operations SET held = coalesce(held, 0) + $3 WHERE id = $1 AND attempt = $2;

-- name: store_census
UPDATE operations SET census = $3 WHERE id = $1 AND attempt = $2;

-- name: leave_broker
UPDATE operations SET phase = 'runs', scanned = $3, missed = $4, total = $5, trouble = NULL
WHERE id = $1 AND attempt = $2;

-- name: finish
-- A search text that matched nothing may be a secret, which must not be kept.
UPDATE operations SET
    state = CASE WHEN error IS NULL THEN 'done' ELSE 'failed' END, phase = NULL, finished_at = now(),
    trouble = NULL, task_ids = NULL, message_ids = NULL, q = CASE WHEN affected > 0 THEN q END,
    held = coalesce($3, held)
WHERE id = $1 AND attempt = $2 AND state = 'running'
RETURNING *;

-- name: forget
DELETE FROM operations WHERE id = $1 AND affected = 0 AND state <> 'running';

-- name: add_chunk
WITH counted AS (
    UPDATE operations SET chunks = chunks + 1, affected = affected + cardinality($4::text[]), scanned = $7
    WHERE id = $1 AND attempt = $2 AND phase = 'broker'
    RETURNING chunks, affected
)
INSERT INTO operation_chunks (
    operation_id, number, first_position, size, list_index, task_ids, task_names, messages, anchors
)
SELECT $1, chunks - 1, affected - cardinality($4), cardinality($4), $3, $4, $5, $6, $8 FROM counted;

-- name: add_guessed_chunks
-- The broker gave only a count, $3. Workers take the oldest first, so the newest runs are the likeliest.
WITH guessed AS (
    SELECT task_id, coalesce(task_name, '') AS task_name, row_number() OVER (ORDER BY first_seen_at) - 1 AS position
    FROM (
        SELECT task_id, task_name, first_seen_at FROM runs
        WHERE status = 'queued' AND queue = $4 AND received_at IS NULL AND first_seen_at < $5
        ORDER BY first_seen_at DESC LIMIT $3
    ) AS newest
), counted AS (
    UPDATE operations SET affected = $3, scanned = $3, total = $3, is_best_guess = true, phase = 'runs',
                          chunks = (SELECT (count(*) + 1999) / 2000 FROM guessed)
    WHERE id = $1 AND attempt = $2 AND phase = 'broker'
    RETURNING id
)
INSERT INTO operation_chunks (operation_id, number, first_position, size, list_index, task_ids, task_names)
SELECT id, position / 2000, min(position), count(*), 0, array_agg(task_id ORDER BY position),
       array_agg(task_name ORDER BY position)
FROM guessed, counted GROUP BY id, position / 2000;

-- name: last_chunk
SELECT number, list_index, task_ids, task_names, messages, anchors
FROM operation_chunks WHERE operation_id = $1 ORDER BY number DESC LIMIT 1;

-- name: chunk
SELECT number, list_index, task_ids, task_names, messages, anchors FROM operation_chunks
WHERE operation_id = $1 AND number = $2;

-- name: trash_numbers
SELECT ARRAY(SELECT number FROM operation_chunks WHERE operation_id = $1 AND messages IS NOT NULL ORDER BY number);

-- name: trash_chunk
SELECT number, list_index, task_ids, task_names, messages, anchors FROM operation_chunks
WHERE operation_id = $1 AND number = $2 AND messages IS NOT NULL;

-- name: empty_trash_chunk
UPDATE operation_chunks SET messages = NULL WHERE operation_id = $1 AND number = $2;

-- name: trashed_chunks
SELECT number, list_index, size, restored, anchors IS NOT NULL FROM operation_chunks
WHERE operation_id = $1 AND messages IS NOT NULL ORDER BY number;

-- name: anchors
SELECT anchors FROM operation_chunks WHERE operation_id = $1 AND number = $2;

-- name: note_back
-- Returns how many were back before, or no row if this is no news.
UPDATE operation_chunks AS chunk SET restored = $3, restored_by = $4
FROM (SELECT restored FROM operation_chunks WHERE operation_id = $1 AND number = $2 FOR NO KEY UPDATE) AS before
WHERE operation_id = $1 AND number = $2 AND before.restored < $3
RETURNING before.restored;

-- name: count_skipped
UPDATE operations SET skipped = skipped + $2 WHERE id = $1;

-- name: rewind_trash
-- What this undo has counted itself, it puts back again without counting it twice.
WITH rewound AS (
    UPDATE operation_chunks AS chunk SET restored = known.restored
    FROM operations AS undo, unnest($3::integer[], $4::integer[]) AS known (number, restored)
    WHERE undo.id = $1 AND undo.attempt = $2 AND chunk.operation_id = undo.undo_of AND chunk.number = known.number
      AND chunk.restored > known.restored AND chunk.restored_by <> $1
)
UPDATE operations SET rolled_back = true WHERE id = $1 AND attempt = $2;

-- name: follows_rollback
SELECT EXISTS (
    SELECT FROM operations AS removal JOIN operations AS later USING (queue)
    WHERE removal.id = $1 AND later.created_at >= removal.created_at AND later.rolled_back
);

-- name: taken_since
SELECT ARRAY(
    SELECT task_id FROM runs
    WHERE task_id = ANY($2::text[]) AND status <> 'lost'
      AND greatest(received_at, started_at) > (SELECT created_at FROM operations WHERE id = $1)
);
