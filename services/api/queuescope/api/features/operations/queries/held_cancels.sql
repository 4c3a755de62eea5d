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
-- What workers hold of the queue $1, by the runs or by their own lists of ids $2 and names $3, and has no revoke.
SELECT task_id, task_name, args, kwargs FROM runs
WHERE status IN ('queued', 'retried') AND queue = $1 AND received_at IS NOT NULL AND cancel_requested_at IS NULL
  AND task_id <> ALL($2::text[])
UNION ALL
SELECT listed.task_id, listed.task_name, known.args, known.kwargs
FROM unnest($2::text[], $3::text[]) AS listed (task_id, task_name)
LEFT JOIN (SELECT task_id, args, kwargs FROM runs WHERE task_id = ANY($2::text[])) AS known USING (task_id)
WHERE NOT EXISTS (SELECT FROM cancels WHERE cancels.task_id = listed.task_id);
