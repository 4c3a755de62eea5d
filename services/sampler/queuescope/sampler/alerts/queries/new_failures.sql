-- name: appeared
-- The groups that began to fail since $1, and those that appeared since then and have been retried $2 times.
SELECT id, task_name, exception_type, message, location, queue, failed, retried, returned_at, resolved_by,
       CASE WHEN failing_since >= $1 THEN failing_since ELSE coalesce(returned_at, first_seen_at) END AS appeared_at
FROM failure_groups
WHERE failing_since >= $1 OR coalesce(returned_at, first_seen_at) >= $1 AND $2::integer <= (
    SELECT sum(counts.retried) FROM failure_counts AS counts
    WHERE group_id = id AND span_seconds = 3600 AND starts_at > coalesce(returned_at, first_seen_at) - interval '1 hour'
)
ORDER BY appeared_at, id;
