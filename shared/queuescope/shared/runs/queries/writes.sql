-- What Queuescope itself notes on runs. Each statement runs under the writers' lock, and only on live_runs.

-- name: live_among
SELECT ARRAY(SELECT task_id FROM live_runs WHERE task_id = ANY($1::text[]));

-- name: reopen
-- Brings finished runs back to where they can be marked. The sampler files them away again.
WITH taken AS (
    DELETE FROM stored_runs WHERE task_id = ANY($1::text[]) RETURNING tableoid, {columns}
), counted AS (
    UPDATE run_segments SET runs = runs - (SELECT count(*) FROM taken WHERE taken.tableoid = to_regclass(name))
    WHERE to_regclass(name) IN (SELECT tableoid FROM taken)
)
INSERT INTO live_runs ({columns}) SELECT {columns} FROM taken;

-- name: ids_of_chunk
SELECT task_ids FROM operation_chunks WHERE operation_id = $1 AND number = $2;

-- name: mark_chunk
-- The start of the four statements below. Ingest may lag, so a missing run is made here and filled in later.
-- $4 names the statement.
INSERT INTO live_runs AS runs (
    task_id, task_name, numbers, root_id, history, queue, queue_named_at, first_seen_at, last_event_at, status,
    reason, finished_at, marked_at, cancel_requested_at
)
SELECT DISTINCT ON (task_id COLLATE "C")
       task_id, task_name, CASE WHEN task_name ~ '[0-9]' THEN '?' END, '', '\x90', $3,
       CASE WHEN $4 = 'move' THEN date_part('epoch', created_at) END, created_at, created_at,
       CASE WHEN $4 = 'remove' THEN 'revoked' ELSE 'queued' END,
       CASE WHEN $4 = 'remove' THEN 'removed from its queue' END, CASE WHEN $4 = 'remove' THEN created_at END,
       CASE WHEN $4 = 'remove' THEN created_at END, CASE WHEN $4 = 'cancel' THEN created_at END
FROM operation_chunks, unnest(task_ids, task_names) AS message (task_id, task_name)
WHERE operation_id = $1 AND number = $2 AND task_name IS NOT NULL
ORDER BY task_id COLLATE "C"
ON CONFLICT (task_id) DO UPDATE SET

-- name: on_remove
-- A run that still bears an earlier mark was restored by an undo that has yet to clear it.
status = 'revoked', reason = excluded.reason, finished_at = excluded.finished_at,
marked_at = greatest(excluded.marked_at, runs.last_event_at)
WHERE runs.status IN ('queued', 'started', 'retried') OR runs.marked_at IS NOT NULL;

-- name: on_undo
-- A mark later than the chunk comes from a removal that followed this undo.
status = CASE WHEN runs.retries > 0 THEN 'retried' ELSE 'queued' END, reason = NULL, finished_at = NULL,
marked_at = NULL
WHERE runs.marked_at IS NOT NULL AND (runs.finished_at IS NULL OR runs.finished_at <= excluded.first_seen_at);

-- name: on_move
-- $5 is the old queue, which gives way even if a fast clock dated it after the move.
queue = excluded.queue, queue_named_at = greatest(excluded.queue_named_at, runs.queue_named_at + 0.001),
status = CASE WHEN runs.status IN ('lost', 'unknown') THEN 'queued' ELSE runs.status END,
reason = CASE WHEN runs.status NOT IN ('lost', 'unknown') THEN runs.reason END,
marked_at = CASE WHEN runs.status NOT IN ('lost', 'unknown') THEN runs.marked_at END
WHERE runs.queue = $5 OR coalesce(runs.queue_named_at, 0) <= excluded.queue_named_at;

-- name: on_cancel
cancel_requested_at = excluded.cancel_requested_at WHERE runs.cancel_requested_at IS NULL;

-- name: mark_queued
-- A worker may already have taken the restored message, so a run with a newer event is left alone.
UPDATE live_runs SET
    status = 'queued', reason = NULL,
    marked_at = greatest($4, live_runs.last_event_at + interval '1 microsecond'), queue = known.queue,
    worker = NULL, started_at = NULL, finished_at = NULL, wait_seconds = NULL, buffer_wait_seconds = NULL
FROM unnest($1::text[], $2::text[], $3::timestamptz[]) AS known (task_id, queue, last_event_at)
WHERE live_runs.task_id = known.task_id AND live_runs.last_event_at = known.last_event_at
  AND status IN ('queued', 'started', 'retried', 'lost', 'unknown');

-- name: request_cancels
WITH requested AS (
    UPDATE live_runs SET cancel_requested_at = now() WHERE task_id = ANY($1::text[]) AND cancel_requested_at IS NULL
)
INSERT INTO cancels (task_id) SELECT DISTINCT unnest($1::text[]) ORDER BY 1
ON CONFLICT (task_id) DO UPDATE SET requested_at = now();

-- name: mark_ended
-- Marking at the last event's own time lets any later event correct it, whatever the worker's clock says.
UPDATE live_runs SET
    status = $1, reason = ended.reason, marked_at = live_runs.last_event_at + interval '1 microsecond'
FROM unnest($2::text[], $3::timestamptz[], $4::text[]) AS ended (task_id, last_event_at, reason)
WHERE live_runs.task_id = ended.task_id AND live_runs.last_event_at = ended.last_event_at
  AND status IN ('queued', 'started', 'retried');
