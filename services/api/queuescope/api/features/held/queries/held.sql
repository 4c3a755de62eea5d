-- name: list_runs
SELECT task_id, status, last_event_at, cancel_requested_at FROM runs WHERE task_id = ANY($1::text[]);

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
