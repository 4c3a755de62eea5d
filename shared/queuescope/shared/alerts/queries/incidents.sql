-- name: list_open
SELECT subject, id FROM alert_incidents WHERE rule_id = $1 AND resolved_at IS NULL;

-- name: resolve
WITH resolved AS (
    UPDATE alert_incidents SET resolved_at = now(), ended_at = coalesce(to_timestamp(given.ended), now()),
        latest = given.reason, could_not_check = false
    FROM unnest($1::bigint[], $2::text[], $3::float8[]) AS given (id, reason, ended)
    WHERE alert_incidents.id = given.id AND resolved_at IS NULL
    RETURNING alert_incidents.id, rule_id
)
INSERT INTO alert_deliveries (incident_id, channel_id, event)
SELECT incident_id, channel_id, 'resolved'
FROM resolved JOIN alert_deliveries ON incident_id = resolved.id
JOIN alert_rule_channels USING (rule_id, channel_id) JOIN alert_channels ON alert_channels.id = channel_id
WHERE status <> 'cancelled'
-- The lock skips a channel that is being deleted, where the foreign key would fail.
FOR KEY SHARE OF alert_channels;

-- name: note_attempt
UPDATE alert_channels SET last_attempt_at = now(), last_error = $2, quiet_until = now() + make_interval(secs => $3)
WHERE id = $1;
