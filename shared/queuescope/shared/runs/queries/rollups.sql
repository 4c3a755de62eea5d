-- name: window_start
SELECT least($1, min(ends_at - make_interval(secs => span_seconds))) FROM rollups
WHERE ends_at = (SELECT min(ends_at) FROM rollups WHERE ends_at > $1);

-- name: sums
SELECT CASE WHEN $2 THEN queue ELSE task_name END AS name,
       sum(sent) AS sent, sum(started) AS started, sum(succeeded) AS succeeded, sum(failed) AS failed,
       sum(revoked) AS revoked, sum(rejected) AS rejected, sum(retried) AS retried,
       string_agg(wait, '') AS wait, string_agg(broker_wait, '') AS broker_wait,
       string_agg(buffer_wait, '') AS buffer_wait, string_agg(runtime, '') AS runtime
FROM rollups
WHERE ends_at > $1 AND ($3::text IS NULL OR queue = $3) AND ($4::text IS NULL OR task_name = $4)
GROUP BY 1;

-- name: sizes
SELECT queue, sum(started) AS started,
       coalesce(sum(started) FILTER (WHERE $3::text IS NULL OR task_name = $3), 0) AS wanted
FROM rollups
WHERE ends_at > $1 AND ($2::text IS NULL OR queue = $2)
GROUP BY queue
ORDER BY started;

-- name: durations
-- Packed doubles reach numpy without a Python object for each value.
SELECT coalesce(CASE WHEN $2 THEN queue ELSE task_name END, '') AS name,
       string_agg(float8send(coalesce(wait_seconds, 'NaN')) || float8send(coalesce(buffer_wait_seconds, 'NaN'))
                  || float8send(coalesce(runtime_seconds, 'NaN')), '') AS durations
FROM runs
WHERE (queue = ANY($3::text[]) OR '' = ANY($3) AND queue IS NULL)
  AND started_at >= $1 AND ($4::text IS NULL OR task_name = $4)
GROUP BY 1;
