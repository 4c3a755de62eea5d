-- name: counter_versions
-- xmin is the transaction that last wrote the row.
SELECT queue, task_name, xmin::text FROM counters;

-- name: counters
SELECT queue, task_name, exported::text
FROM unnest($1::text[], $2::text[]) AS wanted (queue, task_name) JOIN counters USING (queue, task_name);

-- name: rules
SELECT name, kind, NOT is_fresh OR unchecked_reason IS NOT NULL AS unchecked
FROM alert_rules, coalesce(checked_at > now() - make_interval(secs => $1), false) AS is_fresh
WHERE enabled;

-- name: incidents
-- A rule with no incident has one row without a queue. Without a recent check, that is no zero.
SELECT name, rule.kind, coalesce(queue, '') AS queue, count(incident.id) AS incidents
FROM alert_rules AS rule LEFT JOIN alert_incidents AS incident ON rule_id = rule.id AND resolved_at IS NULL
WHERE enabled AND (incident.id IS NOT NULL OR checked_at > now() - make_interval(secs => $1))
GROUP BY 1, 2, 3;

-- name: channels
SELECT name, (
    SELECT count(error) FROM alert_deliveries WHERE channel_id = alert_channels.id AND status = 'pending'
) FROM alert_channels;

-- name: sampler
SELECT EXISTS (SELECT FROM leases WHERE name = 'sampler' AND expires_at > now());
