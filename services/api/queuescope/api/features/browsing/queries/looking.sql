-- name: census_of_runs
SELECT task_name, count(*) FROM runs
WHERE status = 'queued' AND queue = $1 AND received_at IS NULL
GROUP BY task_name ORDER BY count(*) DESC, task_name LIMIT $2;

-- name: was_changed_since
SELECT EXISTS (
    SELECT FROM operations WHERE queue = $1 AND (phase = 'broker' OR finished_at > now() - make_interval(secs => $2))
      AND created_at > now() - interval '7 days'
);
