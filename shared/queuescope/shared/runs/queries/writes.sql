-- Every statement that inserts, updates or deletes runs.

-- name: insert_runs
-- Replicas insert, then update, each in order of id, so they cannot deadlock.
-- A run that another replica has just inserted is left out, and merged in the next round.
WITH inserted AS (
    INSERT INTO runs (
        task_id, first_seen_at, last_event_at, search_text, task_name, queue, queue_named_at, status, marked_at,
        worker, retries, eta, sent_at, received_at, started_at, finished_at, runtime_seconds, wait_seconds,
        buffer_wait_seconds, root_id, parent_id, args, kwargs, result, exception, traceback, history
    )
    SELECT * FROM unnest($1::merged_run[])
    ON CONFLICT (task_id) DO NOTHING
    RETURNING task_id
)
SELECT coalesce(array_agg(task_id), '{}') FROM inserted;

-- name: update_runs
-- Only the very row version that was read is replaced. A run that has changed since is left out too.
WITH updated AS (
    UPDATE runs SET
        first_seen_at = new.first_seen_at, last_event_at = new.last_event_at, search_text = new.search_text,
        task_name = new.task_name, queue = new.queue, queue_named_at = new.queue_named_at, status = new.status,
        marked_at = new.marked_at, worker = new.worker, retries = new.retries, eta = new.eta,
        sent_at = new.sent_at, received_at = new.received_at, started_at = new.started_at,
        finished_at = new.finished_at, runtime_seconds = new.runtime_seconds, wait_seconds = new.wait_seconds,
        buffer_wait_seconds = new.buffer_wait_seconds, root_id = new.root_id, parent_id = new.parent_id,
        args = new.args, kwargs = new.kwargs, result = new.result, exception = new.exception,
        traceback = new.traceback, history = new.history
    FROM ROWS FROM (unnest($1::tid[]), unnest($2::xid[]), unnest($3::merged_run[])) AS new (place, version)
    WHERE runs.ctid = new.place AND runs.xmin = new.version
    RETURNING runs.task_id
)
SELECT coalesce(array_agg(task_id), '{}') FROM updated;

-- name: mark_chunk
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

-- name: on_remove
-- A run that still bears an earlier mark was restored by an undo that has yet to clear it.
status = 'revoked', finished_at = excluded.finished_at, marked_at = greatest(excluded.marked_at, runs.last_event_at)
WHERE runs.status IN ('queued', 'started', 'retried') OR runs.marked_at IS NOT NULL;

-- name: on_undo
-- A mark later than the chunk comes from a removal that followed this undo.
status = 'queued', finished_at = NULL, marked_at = NULL
WHERE runs.marked_at IS NOT NULL AND (runs.finished_at IS NULL OR runs.finished_at <= excluded.first_seen_at);

-- name: on_move
-- $5 is the old queue, which gives way even if a fast clock dated it after the move.
queue = excluded.queue, queue_named_at = greatest(excluded.queue_named_at, runs.queue_named_at + 0.001),
status = CASE WHEN runs.status = 'lost' THEN 'queued' ELSE runs.status END,
marked_at = CASE WHEN runs.status <> 'lost' THEN runs.marked_at END
WHERE runs.queue = $5 OR coalesce(runs.queue_named_at, 0) <= excluded.queue_named_at;

-- name: on_cancel
cancel_requested_at = excluded.cancel_requested_at WHERE runs.cancel_requested_at IS NULL;

-- name: mark_queued
-- A worker may already have taken the restored message, so a run with a newer event is left alone.
-- Rows are locked in order of id, as ingest locks them.
WITH restored AS (
    SELECT runs.task_id, known.queue
    FROM runs JOIN unnest($1::text[], $2::text[], $3::timestamptz[]) AS known (task_id, queue, last_event_at)
        USING (task_id, last_event_at)
    WHERE status IN ('queued', 'started', 'retried', 'lost')
    ORDER BY runs.task_id
    FOR NO KEY UPDATE OF runs
)
UPDATE runs SET
    status = 'queued', marked_at = greatest($4, last_event_at + interval '1 microsecond'),
    queue = restored.queue, worker = NULL, started_at = NULL, finished_at = NULL,
    wait_seconds = NULL, buffer_wait_seconds = NULL
FROM restored
WHERE runs.task_id = restored.task_id;

-- name: request_cancels
WITH locked AS (
    SELECT task_id FROM runs WHERE task_id = ANY($1::text[]) AND cancel_requested_at IS NULL
    ORDER BY task_id FOR NO KEY UPDATE
), requested AS (
    UPDATE runs SET cancel_requested_at = now() WHERE task_id = ANY(ARRAY(SELECT task_id FROM locked))
)
INSERT INTO cancels (task_id) SELECT DISTINCT unnest($1::text[]) ORDER BY 1
ON CONFLICT (task_id) DO UPDATE SET requested_at = now();

-- name: mark_lost
-- Marking at the last event's own time lets any later event correct it, whatever the worker's clock says.
UPDATE runs SET status = 'lost', marked_at = last_event_at + interval '1 microsecond'
WHERE task_id IN (
    SELECT task_id FROM runs JOIN unnest($1::text[], $2::timestamptz[]) AS missing (task_id, last_event_at)
        USING (task_id, last_event_at)
    WHERE status IN ('queued', 'started', 'retried')
    FOR NO KEY UPDATE OF runs SKIP LOCKED
);

-- name: delete_expired
-- A task with a distant ETA can outlive the retention before it has even started.
DELETE FROM runs WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM runs
    WHERE first_seen_at < now() - make_interval(secs => $1)
      AND greatest(last_event_at, CASE WHEN finished_at IS NULL THEN eta END) < now() - make_interval(secs => $1)
    ORDER BY first_seen_at LIMIT $2
    FOR UPDATE SKIP LOCKED
));
