-- name: unreached
-- Of the tasks $1, those that have neither a stored revoke nor a message that the operation $2 rewrote.
SELECT ARRAY(
    SELECT unnest($1::text[]) COLLATE "C"
    EXCEPT SELECT unnest(task_ids) FROM operation_chunks WHERE operation_id = $2
    EXCEPT SELECT task_id FROM cancels
);

-- name: count_with_workers
-- Of the tasks $1, those of the queue $2 that a worker has.
SELECT count(*) FROM runs
WHERE task_id = ANY($1::text[]) AND coalesce(queue, '') = $2 AND (received_at IS NOT NULL OR started_at IS NOT NULL)
  AND task_id NOT IN (SELECT unnest(task_ids) FROM operation_chunks WHERE operation_id = $3);

-- name: received
SELECT task_id, task_name, args, kwargs FROM runs
WHERE status IN ('queued', 'retried') AND queue = $1 AND received_at IS NOT NULL AND cancel_requested_at IS NULL;
