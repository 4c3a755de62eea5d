-- name: by_id
SELECT task_id, status, queue FROM runs WHERE task_id = ANY($1::text[]);

-- name: unfinished
-- This and the next follow the `matching` query of the task list.
SELECT task_id, status, queue FROM matching WHERE status IN ('queued', 'started', 'retried') LIMIT $9;

-- name: count
SELECT count(*) FILTER (WHERE status IN ('queued', 'started', 'retried')), count(*) FROM matching;
