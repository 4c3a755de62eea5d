-- name: counter_versions
-- xmin is the transaction that last wrote the row.
SELECT queue, task_name, xmin::text FROM counters;

-- name: counters
SELECT queue, task_name, exported::text
FROM unnest($1::text[], $2::text[]) AS wanted (queue, task_name) JOIN counters USING (queue, task_name);

-- name: rules
-- Without a recent check, having no incident is no zero.
SELECT name, kind, NOT is_fresh OR unchecked_reason IS NOT NULL AS unchecked,
       CASE WHEN is_fresh OR incidents > 0 THEN incidents END AS incidents
FROM alert_rules, coalesce(checked_at > now() - make_interval(secs => $1), false) AS is_fresh, LATERAL (
    SELECT count(*) AS incidents FROM alert_incidents WHERE rule_id = alert_rules.id AND resolved_at IS NULL
) AS counted
WHERE enabled;

-- name: channels
SELECT name, (
    SELECT count(error) FROM alert_deliveries WHERE channel_id = alert_channels.id AND status = 'pending'
) FROM alert_channels;

-- name: sampler
SELECT EXISTS (SELECT FROM leases WHERE name = 'sampler' AND expires_at > now());
