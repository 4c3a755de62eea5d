-- name: send_times
SELECT task_id, sent_at FROM runs WHERE task_id = ANY($1::text[]) AND sent_at IS NOT NULL;

-- name: of_newest_queued
SELECT queue, min(sent_at) AS since, count(*) < depth AS partial
FROM (
    SELECT queue, sent_at, row_number() OVER (PARTITION BY queue ORDER BY sent_at DESC) AS newness
    FROM runs WHERE status IN ('queued', 'retried') AND received_at IS NULL AND sent_at IS NOT NULL
) AS waiting
JOIN unnest($1::text[], $2::bigint[]) AS ready (queue, depth) USING (queue)
WHERE newness <= depth
GROUP BY queue, depth;
