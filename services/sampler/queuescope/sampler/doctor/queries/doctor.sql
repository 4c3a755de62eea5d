-- name: paused
SELECT queue FROM queue_pauses;

-- name: is_covered
SELECT covered @> tstzrange($1, $2) FROM installation;

-- name: started
-- Run times are by the workers' clocks, so `behind` reaches back as far as the slowest of those.
-- A run with an ETA or a retry may have been sent long before, and proves nothing by lacking a sent event.
WITH clock AS (
    SELECT coalesce(least(max(heard_at - alive_at), interval '1 hour'), interval '0') AS behind
    FROM workers WHERE name = ANY($4::text[]) AND heard_at > $1::timestamptz - interval '1 minute'
)
SELECT worker, task_name,
       count(sent_at) AS with_sent_event,
       count(*) FILTER (
           WHERE sent_at IS NULL AND eta IS NULL AND retries = 0 AND received_at BETWEEN $1 AND $2
       ) AS without_sent_event,
       count(*) FILTER (WHERE sent_at IS NOT NULL AND wait_seconds IS NULL) AS without_wait
FROM runs
WHERE coalesce(queue, '') = ANY($3::text[]) AND worker = ANY($4::text[])
  AND started_at >= $1::timestamptz - (SELECT greatest(behind, interval '0') FROM clock)
GROUP BY worker, task_name;

-- name: heard
-- A retry clears a run's start, and a run's queue can be wrong, so `started` alone would miss some.
SELECT name FROM unnest($2::text[]) AS name
WHERE EXISTS (
    SELECT FROM runs
    WHERE worker = name COLLATE "C" AND first_seen_at >= $1 AND first_seen_minute > $1::timestamptz - interval '1 minute'
);

-- name: latest_histories
SELECT history FROM (
    SELECT history FROM runs WHERE first_seen_at >= $1 ORDER BY first_seen_at DESC LIMIT $2
) AS latest WHERE history IS NOT NULL;

-- name: moved_away
-- The task names whose latest run went to another queue.
SELECT name FROM unnest($2::text[]) AS name
WHERE (
    SELECT queue FROM runs WHERE task_name = name COLLATE "C" ORDER BY first_seen_minute DESC, first_seen_at DESC LIMIT 1
) <> $1;

-- name: left_with
-- The unfinished runs that each worker had at a time by its own clock, the started ones first.
SELECT task_id, task_name, runs.worker, last_event_at, status = 'started' AS is_started
FROM runs JOIN unnest($1::text[], $2::timestamptz[]) AS gone (name, at) ON runs.worker = gone.name COLLATE "C"
WHERE status IN ('queued', 'started', 'retried') AND last_event_at < gone.at AND cancel_requested_at IS NULL
ORDER BY is_started DESC, last_event_at LIMIT 20000;

-- name: cancelled
SELECT ARRAY(SELECT task_id FROM runs WHERE task_id = ANY($1::text[]) AND cancel_requested_at IS NOT NULL);
