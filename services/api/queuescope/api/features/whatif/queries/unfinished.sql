-- name: running
SELECT coalesce(task_name, ''), date_part('epoch', started_at), wait_seconds FROM runs
WHERE task_id = ANY($1::text[]) AND status = 'started';

-- name: waiting
SELECT coalesce(task_name, ''), date_part('epoch', due_at)
FROM runs, greatest(coalesce(sent_at, received_at), eta) AS due_at
WHERE status IN ('queued', 'retried') AND queue = $1 AND cancel_requested_at IS NULL AND due_at BETWEEN $2 AND now()
LIMIT $3;

-- name: retried
(SELECT task_id, coalesce(task_name, '') FROM runs WHERE status IN ('queued', 'started', 'retried') AND queue = $1 AND retries > 0)
UNION ALL
(SELECT task_id, coalesce(task_name, '') FROM runs
 WHERE status IN ('succeeded', 'failed') AND queue = $1 AND retries > 0 AND started_at >= $2)
LIMIT $3;
