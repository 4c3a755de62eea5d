-- name: histories
SELECT task_id, history FROM runs WHERE task_id = ANY($1::text[]);
