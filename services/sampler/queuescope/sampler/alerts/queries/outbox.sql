-- name: due_channels
SELECT DISTINCT channel_id FROM alert_deliveries
WHERE status = 'pending' AND next_attempt_at <= now() AND channel_id IS NOT NULL;

-- name: claim
-- A resolution waits until its opening has been delivered or given up, so the two never swap.
WITH claimed AS (
    UPDATE alert_deliveries SET attempts = attempts + 1, claimed_until = now() + make_interval(secs => $2)
    WHERE id = (
        SELECT id FROM alert_deliveries AS due
        WHERE channel_id = $1 AND status = 'pending' AND next_attempt_at <= now()
          AND coalesce(claimed_until < now(), true)
          AND NOT EXISTS (SELECT FROM alert_channels WHERE id = $1 AND quiet_until > now())
          AND (event = 'opened' OR NOT EXISTS (
              SELECT FROM alert_deliveries
              WHERE (incident_id, channel_id, event, status) = (due.incident_id, $1, 'opened', 'pending')
          ))
        ORDER BY next_attempt_at, incident_id LIMIT 1
        FOR UPDATE SKIP LOCKED
    )
    RETURNING *
)
SELECT claimed.id AS delivery_id, event, attempts, incident_id, rule_name AS rule, incident.kind, queue, opened_at,
       began_at, CASE event WHEN 'resolved' THEN ended_at END AS ended_at,
       CASE event WHEN 'opened' THEN summary ELSE latest END AS summary,
       CASE event WHEN 'resolved' THEN resolved_at END AS resolved_at,
       channel.name AS channel, channel.kind AS channel_kind, target
FROM claimed
JOIN alert_incidents AS incident ON incident.id = incident_id
JOIN alert_channels AS channel ON channel.id = channel_id;

-- name: record
-- A failure counts only while the claim is still ours. A success always does.
UPDATE alert_deliveries
SET status = $3, error = $4, claimed_until = NULL, next_attempt_at = now() + make_interval(secs => $5),
    delivered_at = CASE WHEN $3 = 'delivered' THEN now() END
WHERE id = $1 AND status <> 'delivered' AND ((attempts = $2 AND status = 'pending') OR $3 = 'delivered');
