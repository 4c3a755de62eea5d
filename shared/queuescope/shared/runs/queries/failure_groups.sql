-- name: lock
-- Somebody may be resolving one of them.
SELECT id, family, task_name, exception_type, first_seen_at, last_seen_at, message, location, queue, last_task_id,
       failed, retried, failing_since, returned_at, resolved_at, resolved_by
FROM failure_groups WHERE family = ANY($1::bigint[]) FOR NO KEY UPDATE;

-- name: save
INSERT INTO failure_groups (
    id, family, task_name, exception_type, first_seen_at, last_seen_at, message, location, queue, last_task_id,
    failed, retried, failing_since, returned_at, resolved_at, resolved_by
)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)
ON CONFLICT (id) DO UPDATE SET
    first_seen_at = $5, last_seen_at = $6, message = $7, location = $8, queue = $9, last_task_id = $10, failed = $11,
    retried = $12, failing_since = $13, returned_at = $14, resolved_at = $15, resolved_by = $16;

-- name: fold
-- The counts are read as they were before the groups went.
WITH gone AS (
    DELETE FROM failure_groups WHERE family = ANY($1::bigint[]) AND id <> family RETURNING id, family
)
INSERT INTO failure_counts (group_id, span_seconds, starts_at, failed, retried)
SELECT family, span_seconds, starts_at, sum(failed), sum(retried)
FROM gone JOIN failure_counts ON group_id = gone.id GROUP BY 1, 2, 3;

-- name: count
INSERT INTO failure_counts AS counts (group_id, span_seconds, starts_at, failed, retried)
SELECT group_id, span, to_timestamp(at - at % span), sum(failed), sum(retried)
FROM unnest($1::bigint[], $2::bigint[], $3::integer[], $4::integer[]) AS change (group_id, at, failed, retried),
     unnest($5::integer[]) AS span
GROUP BY 1, 2, 3
ON CONFLICT (group_id, span_seconds, starts_at) DO UPDATE
SET failed = counts.failed + excluded.failed, retried = counts.retried + excluded.retried;

-- name: delete
DELETE FROM failure_groups WHERE id = ANY($1::bigint[]);

-- name: prune_counts
WITH gone AS (
    DELETE FROM failure_counts WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM failure_counts
        WHERE span_seconds = $1::integer AND starts_at < now() - make_interval(secs => $2::float8 + $1) LIMIT $3
    ))
    RETURNING group_id, failed, retried
), lessened AS (
    UPDATE failure_groups AS kept SET failed = kept.failed - less.failed, retried = kept.retried - less.retried
    FROM (SELECT group_id, sum(failed) AS failed, sum(retried) AS retried FROM gone GROUP BY 1) AS less
    WHERE $4 AND id = group_id
)
SELECT count(*) FROM gone;

-- name: prune_groups
DELETE FROM failure_groups WHERE last_seen_at < now() - make_interval(secs => $1);
