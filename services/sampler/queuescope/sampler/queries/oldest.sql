-- name: send_times
SELECT task_id, sent_at, greatest(sent_at, to_timestamp(queue_named_at)) AS entered_at
FROM stored_runs WHERE task_id = ANY($1::text[]) AND sent_at IS NOT NULL;

-- name: of_moved_behind
-- A moved message joins the back of its new queue, however old it is. It still waits there if it joined
-- no earlier than the message at the front.
SELECT name AS queue, moved.since
FROM unnest($1::text[], $2::timestamptz[], $3::timestamptz[]) AS front (name, sent, entered), LATERAL (
    SELECT min(sent_at) AS since FROM (
        SELECT sent_at FROM live_runs
        WHERE status = 'queued' AND queue = name COLLATE "C" AND first_seen_at < sent AND received_at IS NULL
          AND sent_at < sent AND to_timestamp(queue_named_at) >= entered
        ORDER BY first_seen_at LIMIT 100
    ) AS earliest
) AS moved
WHERE moved.since IS NOT NULL;

-- name: of_newest_queued
-- A moved message is as new to its queue as the move.
SELECT queue, min(sent_at) AS since, count(*) < depth AS partial
FROM (
    SELECT queue, sent_at, row_number() OVER (
        PARTITION BY queue ORDER BY greatest(sent_at, to_timestamp(queue_named_at)) DESC, sent_at DESC
    ) AS newness
    FROM stored_runs WHERE status IN ('queued', 'retried') AND received_at IS NULL AND sent_at IS NOT NULL
      AND queue = ANY($1::text[])
) AS waiting
JOIN unnest($1::text[], $2::bigint[]) AS ready (queue, depth) USING (queue)
WHERE newness <= depth
GROUP BY queue, depth;

-- name: of_newest_queued_roughly
-- Reads only the index, which cannot tell the runs that workers hold. Counting them makes the age too low.
SELECT name AS queue, since, true AS partial
FROM unnest($1::text[], $2::bigint[]) AS ready (name, depth), LATERAL (
    SELECT min(first_seen_at) AS since FROM (
        SELECT first_seen_at FROM runs WHERE status = 'queued' AND queue = name COLLATE "C"
        ORDER BY first_seen_minute DESC, first_seen_at DESC LIMIT depth
    ) AS newest
) AS oldest
WHERE since IS NOT NULL;
