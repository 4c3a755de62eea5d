-- name: page
-- The outer join keeps the total when the page is empty.
WITH matching AS NOT MATERIALIZED (
    SELECT *, CASE WHEN resolved_at IS NULL THEN 'open' ELSE 'resolved' END AS status FROM alert_incidents
    WHERE ($1::text IS NULL OR ($1 = 'open') = (resolved_at IS NULL))
      AND ($2::bigint IS NULL OR rule_id = $2)
      AND ($3::text IS NULL OR queue = $3)
      AND ($7::bigint IS NULL OR id = $7)
)
SELECT counted.total, page.*,
       page.resolved_at IS NULL AND rule.checked_at < now() - make_interval(secs => $6) AS is_stale,
       (
           SELECT coalesce(jsonb_agg(to_jsonb(delivery) || jsonb_build_object(
               'channel_name', coalesce(channel.name, deleted_channel_name),
               'next_attempt_at', CASE WHEN delivery.status = 'pending' THEN next_attempt_at END
           ) ORDER BY event, channel_id), '[]')
           FROM alert_deliveries AS delivery LEFT JOIN alert_channels AS channel ON channel.id = channel_id
           WHERE incident_id = page.id
       ) AS deliveries
FROM (SELECT count(*) AS total FROM matching) AS counted
LEFT JOIN (SELECT * FROM matching ORDER BY resolved_at DESC, id DESC LIMIT $4 OFFSET $5) AS page ON true
LEFT JOIN alert_rules AS rule ON rule.id = page.rule_id
ORDER BY page.resolved_at DESC, page.id DESC;

-- name: open
SELECT id, rule_name, queue FROM alert_incidents WHERE resolved_at IS NULL ORDER BY id;
