-- name: list_open
SELECT subject, id FROM alert_incidents WHERE rule_id = $1 AND resolved_at IS NULL;

-- name: resolve
WITH resolved AS (
    UPDATE alert_incidents SET resolved_at = now(), latest = given.reason, could_not_check = false
    FROM unnest($1::bigint[], $2::text[]) AS given (id, reason)
    WHERE alert_incidents.id = given.id AND resolved_at IS NULL
    RETURNING alert_incidents.id
)
INSERT INTO alert_deliveries (incident_id, channel_id, event)
SELECT incident_id, channel_id, 'resolved'
FROM alert_deliveries JOIN alert_channels ON alert_channels.id = channel_id
WHERE incident_id IN (SELECT id FROM resolved)
-- The lock skips a channel that is being deleted, where the foreign key would fail.
FOR KEY SHARE OF alert_channels;

-- name: note_attempt
UPDATE alert_channels SET last_attempt_at = now(), last_error = $2 WHERE id = $1;
