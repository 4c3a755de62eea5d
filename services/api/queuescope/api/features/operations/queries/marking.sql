-- name: claim_chunk
UPDATE operation_chunks SET is_marked = true
WHERE operation_id = $1 AND number = (
    SELECT number FROM operation_chunks WHERE operation_id = $1 AND NOT is_marked
    ORDER BY number LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
)
RETURNING number;

-- name: any_unmarked
SELECT EXISTS (SELECT FROM operation_chunks WHERE operation_id = $1 AND NOT is_marked);

-- name: count
UPDATE operations SET chunks_marked = chunks_marked + 1, runs_changed = runs_changed + $2 WHERE id = $1;

-- name: upsert
-- The start of the four statements below. Ingest may lag, so a missing run is made here and filled in later.
-- The order of ids is the order in which ingest locks. $4 names the statement.
INSERT INTO runs (
    task_id, task_name, search_text, queue, queue_named_at, first_seen_at, last_event_at, status, finished_at,
    marked_at, cancel_requested_at
)
SELECT DISTINCT ON (task_id COLLATE "C")
       task_id, task_name, lower(task_id || E'\n' || task_name) || E'\n\n\n', $3,
       CASE WHEN $4 = 'move' THEN date_part('epoch', created_at) END, created_at, created_at,
       CASE WHEN $4 = 'remove' THEN 'revoked' ELSE 'queued' END, CASE WHEN $4 = 'remove' THEN created_at END,
       CASE WHEN $4 = 'remove' THEN created_at END, CASE WHEN $4 = 'cancel' THEN created_at END
FROM operation_chunks, unnest(task_ids, task_names) AS message (task_id, task_name)
WHERE operation_id = $1 AND number = $2 AND task_name IS NOT NULL
ORDER BY task_id COLLATE "C"
ON CONFLICT (task_id) DO UPDATE SET

-- name: remove
-- A run that still bears an earlier mark was restored by an undo that has yet to clear it.
status = 'revoked', finished_at = excluded.finished_at, marked_at = greatest(excluded.marked_at, runs.last_event_at)
WHERE runs.status IN ('queued', 'started', 'retried') OR runs.marked_at IS NOT NULL;

-- name: undo
-- A mark later than the chunk comes from a removal that followed this undo.
status = 'queued', finished_at = NULL, marked_at = NULL
WHERE runs.marked_at IS NOT NULL AND (runs.finished_at IS NULL OR runs.finished_at <= excluded.first_seen_at);

-- name: move
-- $5 is the old queue, which gives way even if a fast clock dated it after the move.
queue = excluded.queue, queue_named_at = greatest(excluded.queue_named_at, runs.queue_named_at + 0.001),
status = CASE WHEN runs.status = 'lost' THEN 'queued' ELSE runs.status END,
marked_at = CASE WHEN runs.status <> 'lost' THEN runs.marked_at END
WHERE runs.queue = $5 OR coalesce(runs.queue_named_at, 0) <= excluded.queue_named_at;

-- name: cancel
cancel_requested_at = excluded.cancel_requested_at WHERE runs.cancel_requested_at IS NULL;
