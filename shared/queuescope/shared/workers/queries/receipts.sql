-- name: coverage
-- The latest span of time without a gap.
SELECT lower(span) AS since, upper(span) AS until
FROM installation, unnest(covered) AS span ORDER BY span DESC LIMIT 1;

-- name: received
-- What each worker has received, or has seen fall due, since a time by its own clock, and has not started.
-- After a redelivery, received_at is still that of the first delivery.
SELECT runs.worker, task_id, task_name, queue, eta
FROM runs
JOIN unnest($1::text[], $2::timestamptz[], $3::timestamptz[], $4::timestamptz[], $5::boolean[])
    AS asked (name, since, online_at, clock, lists_delayed) ON runs.worker = asked.name COLLATE "C"
WHERE status IN ('queued', 'retried') AND received_at IS NOT NULL
  AND runs.worker = ANY($1::text[]) AND marked_at IS NULL AND task_name IS NOT NULL
  AND last_event_at >= online_at AND (last_event_at >= since OR eta BETWEEN since AND clock)
  AND (lists_delayed OR eta IS NULL OR eta <= clock)
ORDER BY last_event_at;

-- name: states
-- A status that Queuescope chose says nothing of what a worker holds.
SELECT task_id, worker, last_event_at,
       (status IN ('queued', 'retried') AND received_at IS NOT NULL) OR marked_at IS NOT NULL AS waits,
       worker IS NOT NULL OR retries > 0 AS was_reported
FROM runs WHERE task_id = ANY($1::text[]);

-- name: has_reported
SELECT name FROM unnest($1::text[], $2::timestamptz[]) AS asked (name, since)
WHERE EXISTS (SELECT FROM runs WHERE worker = name COLLATE "C" AND first_seen_at >= since);

-- name: list_delayed
-- The first $5 ETA tasks of the named workers, and how many there are in all.
SELECT task_id, task_name, coalesce(queue, only_queue) AS queue, runs.worker, eta, count(*) OVER () AS total
FROM runs
JOIN unnest($1::text[], $2::timestamptz[], $3::text[]) AS asked (name, online_at, only_queue)
    ON runs.worker = asked.name COLLATE "C"
WHERE status IN ('queued', 'retried') AND received_at IS NOT NULL
  AND runs.worker = ANY($1::text[]) AND last_event_at >= online_at AND eta > now()
  AND task_name IS NOT NULL AND ($4::text IS NULL OR coalesce(queue, only_queue) = $4)
ORDER BY eta, task_id
LIMIT $5;

-- name: summarize_delayed
SELECT queue, task_name, count(*), max(eta) AS latest_eta
FROM runs
WHERE status IN ('queued', 'retried') AND received_at IS NOT NULL
  AND worker = $1 AND last_event_at >= $2 AND eta > $3
GROUP BY queue, task_name;
