-- name: store
WITH locked AS (
    SELECT task_id FROM runs WHERE task_id = ANY($1::text[]) AND cancel_requested_at IS NULL
    ORDER BY task_id FOR NO KEY UPDATE
), requested AS (
    UPDATE runs SET cancel_requested_at = now() WHERE task_id = ANY(ARRAY(SELECT task_id FROM locked))
)
INSERT INTO cancels (task_id) SELECT DISTINCT unnest($1::text[]) ORDER BY 1
ON CONFLICT (task_id) DO UPDATE SET requested_at = now();

-- name: by_id
SELECT task_id, status, queue FROM runs WHERE task_id = ANY($1::text[]);

-- name: unfinished
-- This and the next follow the `matching` query of the task list.
SELECT task_id, status, queue FROM matching WHERE status IN ('queued', 'started', 'retried') LIMIT $9;

-- name: count
SELECT count(*) FILTER (WHERE status IN ('queued', 'started', 'retried')), count(*) FROM matching;
