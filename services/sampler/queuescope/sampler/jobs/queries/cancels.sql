-- name: any
SELECT EXISTS (SELECT FROM cancels);

-- name: pending
-- The newest $1, oldest first, because a worker that is told too many forgets the first.
-- A run that was removed from its queue keeps its cancel, since an undo may bring it back.
SELECT ARRAY(
    SELECT task_id FROM (
        SELECT task_id, requested_at FROM cancels
        WHERE ($2::timestamptz IS NULL OR requested_at >= $2) AND NOT EXISTS (
            SELECT FROM runs WHERE runs.task_id = cancels.task_id AND finished_at IS NOT NULL AND marked_at IS NULL
        )
        ORDER BY requested_at DESC LIMIT $1
    ) AS newest ORDER BY requested_at
);
