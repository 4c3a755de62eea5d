-- name: waiting
-- The start of each query below: the last $2 runs to join the queue that no worker has received.
-- A moved or retried task joins at the back, however old it is.
WITH waiting AS NOT MATERIALIZED (
    SELECT task_id, task_name, args, kwargs, first_seen_at, cancel_requested_at IS NOT NULL AS is_cancelled,
           greatest(first_seen_at, to_timestamp(queue_named_at)) AS joined_at
    FROM stored_runs WHERE status IN ('queued', 'retried') AND queue = $1 AND received_at IS NULL
    ORDER BY joined_at DESC, first_seen_at DESC LIMIT $2
)

-- name: page
SELECT task_id, task_name, args, kwargs FROM waiting ORDER BY joined_at, first_seen_at, task_id OFFSET $3 LIMIT $4;

-- name: count
SELECT count(*) FROM waiting;

-- name: all
SELECT task_id, task_name, is_cancelled, args, kwargs FROM waiting ORDER BY joined_at, first_seen_at, task_id;

-- name: by_name
SELECT task_name, count(*), count(*) FILTER (WHERE is_cancelled) AS cancelled
FROM waiting GROUP BY task_name ORDER BY count(*) DESC, task_name LIMIT $3;
