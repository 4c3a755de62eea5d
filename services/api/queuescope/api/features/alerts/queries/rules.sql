-- name: list
SELECT alert_rules.*, counted.*,
       coalesce(checked_at > now() - make_interval(secs => $2), false) AS checked_lately,
       coalesce(silenced_until > now(), false) AS is_silenced,
       ARRAY(SELECT channel_id FROM alert_rule_channels WHERE rule_id = id ORDER BY 1) AS channels
FROM alert_rules, LATERAL (
    SELECT count(*) AS open_incidents, count(*) FILTER (WHERE could_not_check) AS unchecked_incidents
    FROM alert_incidents WHERE rule_id = alert_rules.id AND resolved_at IS NULL
) AS counted
WHERE $1::bigint IS NULL OR id = $1
ORDER BY id;

-- name: lock
SELECT name, kind, queue_pattern, parameters, enabled, open_after_seconds, resolve_after_seconds,
       ARRAY(SELECT channel_id FROM alert_rule_channels WHERE rule_id = $1 ORDER BY 1) AS channels
FROM alert_rules WHERE id = $1 FOR UPDATE;

-- name: create
INSERT INTO alert_rules (kind, name, queue_pattern, parameters, enabled, open_after_seconds, resolve_after_seconds)
VALUES ($1, $2, $3, $4, $5, $6, $7) RETURNING id;

-- name: change
UPDATE alert_rules SET name = $2, queue_pattern = $3, parameters = $4, enabled = $5, updated_at = clock_timestamp(),
    open_after_seconds = $6, resolve_after_seconds = $7,
    pending = CASE WHEN $5 THEN pending ELSE '{}' END
WHERE id = $1;

-- name: silence
UPDATE alert_rules SET silenced_until = now() + make_interval(secs => $2) WHERE id = $1 RETURNING name;

-- name: cancel_deliveries
UPDATE alert_deliveries SET status = 'cancelled'
WHERE status = 'pending' AND channel_id <> ALL($2::bigint[])
  AND incident_id IN (SELECT id FROM alert_incidents WHERE rule_id = $1);

-- name: delete
DELETE FROM alert_rules WHERE id = $1;

-- name: clear_channels
DELETE FROM alert_rule_channels WHERE rule_id = $1;

-- name: add_channels
INSERT INTO alert_rule_channels (rule_id, channel_id)
SELECT $1, id FROM alert_channels WHERE id = ANY($2::bigint[]) FOR KEY SHARE
RETURNING channel_id;
