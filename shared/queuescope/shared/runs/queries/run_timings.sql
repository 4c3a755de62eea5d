-- name: latest
-- Packed doubles reach numpy without a Python object for each value.
SELECT coalesce(task_name, '') AS task_name,
       string_agg(
           float8send(date_part('epoch', started_at))
           || float8send(coalesce(runtime_seconds, date_part('epoch', finished_at - started_at), 'NaN'))
           || float8send(coalesce(wait_seconds, 'NaN')), '') AS timings
FROM (
    SELECT task_name, started_at, finished_at, runtime_seconds, wait_seconds FROM runs
    WHERE (queue = $1 OR $1 = '' AND queue IS NULL) AND started_at >= $2 AND status IN ('succeeded', 'failed')
    ORDER BY started_at DESC
    LIMIT $3
) AS finished
GROUP BY 1
ORDER BY 1;
