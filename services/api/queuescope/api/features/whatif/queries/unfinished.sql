-- name: running
SELECT coalesce(task_name, ''), date_part('epoch', started_at), wait_seconds FROM runs
WHERE task_id = ANY($1::text[]) AND status = 'started';

-- name: waiting
SELECT coalesce(task_name, ''), date_part('epoch', due_at)
FROM runs, greatest(coalesce(sent_at, received_at), eta) AS due_at
WHERE status IN ('queued', 'retried') AND queue = $1 AND cancel_requested_at IS NULL AND due_at BETWEEN $2 AND now()
LIMIT $3;
