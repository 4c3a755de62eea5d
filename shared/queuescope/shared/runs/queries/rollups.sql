-- name: durations
-- Packed doubles reach numpy without a Python object for each value.
SELECT coalesce(CASE WHEN $2 THEN queue ELSE task_name END, '') AS name,
       string_agg(float8send(coalesce(wait_seconds, 'NaN')) || float8send(coalesce(buffer_wait_seconds, 'NaN'))
                  || float8send(coalesce(runtime_seconds, 'NaN')), '') AS durations
FROM runs
WHERE (queue = ANY($3::text[]) OR '' = ANY($3) AND queue IS NULL)
  AND started_at >= $1 AND ($4::text IS NULL OR task_name = $4)
GROUP BY 1;
