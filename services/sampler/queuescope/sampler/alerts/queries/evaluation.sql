-- name: list_enabled
SELECT id, kind, queue_pattern, parameters, open_after_seconds, resolve_after_seconds, updated_at
FROM alert_rules WHERE enabled ORDER BY id;

-- name: samples
SELECT queue, array_agg(date_part('epoch', sampled_at) ORDER BY sampled_at), array_agg(depth ORDER BY sampled_at)
FROM queue_samples WHERE sampled_at >= $1 GROUP BY queue;

-- name: lock
-- No row if the rule has changed since it was read, or if another sampler has stored newer facts: a leader
-- that lost its lease must not reopen what its successor resolved. A check far in the future came from a wrong
-- clock, and is overwritten. Time without checks is not time pending.
SELECT CASE WHEN is_recent THEN pending ELSE '{}' END, CASE WHEN is_recent THEN clearing ELSE '{}' END
FROM alert_rules, coalesce(checked_at > $3::timestamptz - make_interval(secs => $4), false) AS is_recent
WHERE id = $1 AND updated_at = $2
  AND NOT coalesce(checked_at BETWEEN $3 AND $3::timestamptz + make_interval(secs => 10 * $4), false)
FOR NO KEY UPDATE OF alert_rules;

-- name: open_or_update
WITH given AS (
    SELECT * FROM unnest($2::text[], $3::text[], $4::text[], $5::boolean[], $6::float8[])
        AS _ (subject, queue, text, unknown, began)
), updated AS (
    UPDATE alert_incidents AS incident SET latest = text, could_not_check = unknown FROM given
    WHERE rule_id = $1 AND resolved_at IS NULL AND incident.subject = given.subject
      AND (latest, could_not_check) <> (text, unknown)
)
INSERT INTO alert_incidents (rule_id, rule_name, kind, subject, queue, summary, latest, began_at)
SELECT id, name, kind, subject, queue, text, text, to_timestamp(began) FROM alert_rules, given
WHERE id = $1 AND subject NOT IN (SELECT subject FROM alert_incidents WHERE rule_id = $1 AND resolved_at IS NULL);

-- name: announce
-- For every open incident, so that a channel that joins the rule later hears of it too, as all do once a
-- silence is over.
-- The lock skips a channel that is being deleted, where the foreign key would fail.
INSERT INTO alert_deliveries (incident_id, channel_id, event)
SELECT incident.id, channel_id, 'opened'
FROM alert_incidents AS incident JOIN alert_rule_channels USING (rule_id)
JOIN alert_channels AS channel ON channel.id = channel_id
WHERE rule_id = $1 AND resolved_at IS NULL AND NOT EXISTS (SELECT FROM alert_rules WHERE id = $1 AND silenced_until > now())
FOR KEY SHARE OF channel
ON CONFLICT (incident_id, channel_id, event) DO UPDATE SET status = 'pending' WHERE alert_deliveries.status = 'cancelled';

-- name: note_check
UPDATE alert_rules SET checked_at = $2, unchecked_reason = $3, inapplicable_reason = $4, pending = $5, clearing = $6
WHERE id = $1;
