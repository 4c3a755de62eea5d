-- name: unfinished
-- A run with a future ETA may wait in RabbitMQ's delay queues, outside its own queue.
SELECT task_id, task_name, status, queue, worker, last_event_at, first_seen_at, eta, sent_at, received_at
FROM runs
WHERE status IN ('queued', 'started', 'retried')
  AND first_seen_at < $1 AND last_event_at < $1 AND (eta IS NULL OR eta < $1)
  AND (status = 'started' OR queue IS NULL OR queue <> ALL($2::text[]))
  AND ($3::timestamptz IS NULL OR first_seen_at >= $3)
ORDER BY first_seen_at
LIMIT $4;
