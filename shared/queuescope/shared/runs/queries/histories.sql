-- name: by_id
SELECT task_id, history, exception, traceback, number_keys = '{?}' AS is_unconverted, worker, runtime_seconds, eta,
       sent_at, received_at, started_at, finished_at
FROM runs WHERE task_id = ANY($1::text[]);
