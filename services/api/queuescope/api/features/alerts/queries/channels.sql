-- name: list
SELECT *, (
    SELECT count(*) FROM alert_deliveries WHERE channel_id = alert_channels.id AND status = 'pending'
) AS pending_deliveries
FROM alert_channels WHERE $1::bigint IS NULL OR id = $1 ORDER BY id;

-- name: lock
SELECT * FROM alert_channels WHERE id = $1 FOR NO KEY UPDATE;

-- name: create
INSERT INTO alert_channels (name, kind, target) VALUES ($1, $2, $3) RETURNING id;

-- name: change
-- The change may be the repair, so what waits for a retry is tried at once.
WITH hurried AS (
    UPDATE alert_deliveries SET next_attempt_at = least(next_attempt_at, now())
    WHERE channel_id = $1 AND status = 'pending'
)
UPDATE alert_channels SET name = $2, target = $3, quiet_until = NULL WHERE id = $1;

-- name: lock_to_delete
SELECT name FROM alert_channels WHERE id = $1 FOR UPDATE;

-- name: keep_history
UPDATE alert_deliveries
SET deleted_channel_name = $2, status = CASE status WHEN 'pending' THEN 'cancelled' ELSE status END
WHERE channel_id = $1;

-- name: delete
DELETE FROM alert_channels WHERE id = $1;
