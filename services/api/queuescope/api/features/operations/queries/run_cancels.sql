-- name: by_id
SELECT task_id, status, queue, worker, received_at IS NOT NULL AS is_received
FROM runs WHERE task_id = ANY($1::text[]);

-- name: unfinished
-- This and the next follow the `matching` query of the task list.
SELECT task_id, status, queue, worker, received_at IS NOT NULL AS is_received
FROM matching WHERE status IN ('queued', 'started', 'retried', 'unknown') LIMIT $9;

-- name: count
SELECT count(*) FILTER (WHERE status IN ('queued', 'started', 'retried', 'unknown')), count(*) FROM matching;

-- name: outcome
-- Of the operations $1: whether any still runs, their errors, and the tasks whose messages they rewrote.
SELECT EXISTS (SELECT FROM operations WHERE id = ANY($1::text[]) AND phase = 'broker'),
       ARRAY(SELECT error FROM operations WHERE id = ANY($1) AND error IS NOT NULL),
       ARRAY(SELECT unnest(task_ids) FROM operation_chunks WHERE operation_id = ANY($1));
