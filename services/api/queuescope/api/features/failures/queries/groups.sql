-- name: list
-- With $5, the counts are those of the buckets of length $6 since $7. The trend is always of those.
WITH recent AS (
    SELECT group_id, sum(failed) AS failed, sum(retried) AS retried FROM failure_counts
    WHERE $5::boolean AND span_seconds = $6::integer AND starts_at >= $7::timestamptz
      AND ($1::bigint IS NULL OR group_id = $1)
    GROUP BY 1
), found AS (
    SELECT id, first_seen_at, last_seen_at,
           greatest(CASE WHEN $5 THEN recent.failed ELSE kept.failed END, 0) AS count,
           greatest(CASE WHEN $5 THEN recent.retried ELSE kept.retried END, 0) AS retried_count
    FROM failure_groups AS kept LEFT JOIN recent ON group_id = id
    WHERE (id = $1 OR $1 IS NULL AND (NOT $5 OR recent.failed + recent.retried > 0))
      AND ($2::text = 'all' OR ($2 = 'open') = (resolved_at IS NULL))
      AND ($3::text IS NULL OR task_name LIKE $3)
      AND ($4::text IS NULL
        OR strpos(lower(concat_ws(E'\n', task_name, exception_type, message, location) COLLATE "default"), lower($4)) > 0)
), page AS (
    SELECT id, count, retried_count, count(*) OVER () AS total, (sum(count) OVER ())::bigint AS all_failed,
           (sum(retried_count) OVER ())::bigint AS all_retried,
           row_number() OVER (
               ORDER BY CASE $8::text WHEN 'count' THEN count WHEN 'retried' THEN retried_count END DESC,
                        CASE $8 WHEN 'first_seen' THEN first_seen_at ELSE last_seen_at END DESC, id
           ) AS place
    FROM found ORDER BY place LIMIT $9::integer OFFSET $10::integer
)
SELECT page.*, nullif(task_name, '') AS task_name, nullif(exception_type, '') AS exception_type, message,
       id = family AS message_varies, nullif(location, '') AS location, last_task_id, first_seen_at, last_seen_at,
       CASE WHEN resolved_at IS NULL THEN 'open' ELSE 'resolved' END AS status, returned_at, resolved_at, resolved_by,
       (
           SELECT array_agg(ARRAY[date_part('epoch', starts_at)::bigint, counts.failed, counts.retried])
           FROM failure_counts AS counts WHERE group_id = id AND span_seconds = $6 AND starts_at >= $7
       ) AS counts
FROM page JOIN failure_groups USING (id)
ORDER BY place;

-- name: resolve
UPDATE failure_groups SET resolved_at = now(), resolved_by = $2 WHERE id = $1 AND resolved_at IS NULL
RETURNING task_name, exception_type;

-- name: reopen
UPDATE failure_groups SET resolved_at = NULL, resolved_by = NULL WHERE id = $1 AND resolved_at IS NOT NULL
RETURNING task_name, exception_type;
