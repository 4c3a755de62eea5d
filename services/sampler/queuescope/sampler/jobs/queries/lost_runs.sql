-- name: unfinished
-- A run with a future ETA may wait in RabbitMQ's delay queues, outside its own queue.
SELECT task_id, task_name, status, queue, worker, last_event_at, first_seen_at
FROM runs
WHERE status IN ('queued', 'started', 'retried')
  AND first_seen_at < $1 AND last_event_at < $1 AND (eta IS NULL OR eta < $1)
  AND (status = 'started' OR queue IS NULL OR queue <> ALL($2::text[]))
  AND ($3::timestamptz IS NULL OR first_seen_at >= $3)
ORDER BY first_seen_at
LIMIT $4;

-- name: mark_lost
-- Marking at the last event's own time lets any later event correct it, whatever the worker's clock says.
UPDATE runs SET status = 'lost', marked_at = last_event_at + interval '1 microsecond'
WHERE task_id IN (
    SELECT task_id FROM runs JOIN unnest($1::text[], $2::timestamptz[]) AS missing (task_id, last_event_at)
        USING (task_id, last_event_at)
    WHERE status IN ('queued', 'started', 'retried')
    FOR NO KEY UPDATE OF runs SKIP LOCKED
);
