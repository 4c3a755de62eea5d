-- name: unfinished_operations
SELECT DISTINCT queue FROM operations WHERE state = 'running' ORDER BY queue;

-- name: give_up_receipts
-- Trash without anchors expects no receipt, so a missing one is not taken for a rollback. What has been put back
-- was kept only in case of one. A copy leaves the original's operations alone.
WITH own AS (
    SELECT id FROM operations, attachment WHERE copied_at IS NULL OR created_at >= copied_at
), changed AS (
    UPDATE operation_chunks SET anchors = NULL, messages = CASE WHEN restored < size THEN messages END
    WHERE operation_id IN (SELECT id FROM own) AND anchors IS NOT NULL
)
SELECT ARRAY(SELECT id FROM own);

-- name: own_retries
SELECT ARRAY(
    SELECT id FROM operations, attachment WHERE kind = 'retry' AND (copied_at IS NULL OR created_at >= copied_at)
);
