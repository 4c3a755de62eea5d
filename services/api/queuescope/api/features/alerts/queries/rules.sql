-- name: list
SELECT alert_rules.*, counted.*,
       coalesce(checked_at > now() - make_interval(secs => $2), false) AS checked_lately,
       ARRAY(SELECT channel_id FROM alert_rule_channels WHERE rule_id = id ORDER BY 1) AS channels
FROM alert_rules, LATERAL (
    SELECT count(*) AS open_incidents, count(*) FILTER (WHERE could_not_check) AS unchecked_incidents
    FROM alert_incidents WHERE rule_id = alert_rules.id AND resolved_at IS NULL
) AS counted
WHERE $1::bigint IS NULL OR id = $1
ORDER BY id;

-- name: lock
SELECT name, kind, queue_pattern, parameters, enabled FROM alert_rules WHERE id = $1 FOR UPDATE;

-- name: create
INSERT INTO alert_rules (kind, name, queue_pattern, parameters, enabled) VALUES ($1, $2, $3, $4, $5) RETURNING id;

-- name: change
UPDATE alert_rules SET name = $2, queue_pattern = $3, parameters = $4, enabled = $5, updated_at = clock_timestamp(),
    pending = CASE WHEN $5 THEN pending ELSE '{}' END
WHERE id = $1;

-- name: delete
DELETE FROM alert_rules WHERE id = $1;

-- name: clear_channels
DELETE FROM alert_rule_channels WHERE rule_id = $1;

-- name: add_channels
INSERT INTO alert_rule_channels (rule_id, channel_id)
SELECT $1, id FROM alert_channels WHERE id = ANY($2::bigint[]) FOR KEY SHARE
RETURNING channel_id;
