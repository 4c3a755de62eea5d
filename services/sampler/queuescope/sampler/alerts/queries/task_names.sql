-- name: names
SELECT coalesce(array_agg(task_name), '{}') FROM task_rhythms;

-- name: figures
SELECT queue, greatest(sum(succeeded), 0) AS succeeded, greatest(sum(failed), 0) AS failed, string_agg(wait, '') AS wait
FROM rollups WHERE ends_at > $1 AND task_name = ANY($2::text[]) GROUP BY queue;

-- name: oldest_waiting
SELECT queue, date_part('epoch', now() - min(greatest(sent_at, eta))) AS age_seconds FROM runs
WHERE status IN ('queued', 'retried') AND received_at IS NULL AND sent_at IS NOT NULL
  AND queue = ANY($1::text[]) AND task_name = ANY($2::text[])
GROUP BY queue;

-- name: successes
-- Runs are read only for a name whose noted success is older than $2.
SELECT wanted.name, date_part('epoch', greatest(succeeded_at, latest.at)) AS succeeded_at,
       coalesce(next_at IS NOT NULL AND NOT excused, false) AS is_accounted_for
FROM unnest($1::text[]) AS wanted (name)
LEFT JOIN task_rhythms ON task_name = wanted.name COLLATE "C", LATERAL (
    SELECT max(finished_at) AS at FROM (
        SELECT finished_at FROM runs
        WHERE NOT coalesce(succeeded_at > $2, false) AND runs.task_name = wanted.name COLLATE "C" AND status = 'succeeded'
        ORDER BY first_seen_minute DESC, first_seen_at DESC LIMIT 20
    ) AS successes
) AS latest;
