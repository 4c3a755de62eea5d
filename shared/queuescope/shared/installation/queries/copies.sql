-- name: lock
SELECT FROM attachment FOR UPDATE;

-- name: become_copy
-- A copy of a copy keeps what was set aside, and still names the first original.
UPDATE attachment SET copy_of = coalesce(copy_of, (SELECT id FROM installation)), copied_at = now();
UPDATE installation SET id = DEFAULT;
DELETE FROM running_services;
DELETE FROM ingest_replicas;
DELETE FROM leases;
WITH pauses AS (
    DELETE FROM queue_pauses RETURNING *
), consumers AS (
    DELETE FROM stopped_consumers RETURNING *
), revokes AS (
    DELETE FROM cancels RETURNING *
), orders AS (
    DELETE FROM standing_orders RETURNING *
), links AS (
    DELETE FROM alert_rule_channels RETURNING *
), deliveries AS (
    -- Whoever was told that an incident opened would be told that it ended.
    DELETE FROM alert_deliveries
    WHERE status = 'pending' OR incident_id IN (SELECT id FROM alert_incidents WHERE resolved_at IS NULL)
    RETURNING *
)
INSERT INTO set_aside
SELECT 'queue_pauses', to_jsonb(pauses) FROM pauses
UNION ALL SELECT 'stopped_consumers', to_jsonb(consumers) FROM consumers
UNION ALL SELECT 'cancels', to_jsonb(revokes) FROM revokes
UNION ALL SELECT 'standing_orders', to_jsonb(orders) FROM orders
UNION ALL SELECT 'alert_rule_channels', to_jsonb(links) FROM links
UNION ALL SELECT 'alert_deliveries', to_jsonb(deliveries) FROM deliveries
UNION ALL SELECT 'operations', jsonb_build_object('id', id, 'phase', phase, 'error', error)
FROM operations WHERE state = 'running';
UPDATE operations SET
    state = 'failed', phase = NULL, finished_at = now(), trouble = NULL, attempt = attempt + 1,
    error = 'It was unfinished when this database was copied, and the copy did not go on with it.'
WHERE state = 'running';

-- name: resume_operations
WITH resumed AS (
    UPDATE operations SET state = 'running', phase = body->>'phase', error = body->>'error', finished_at = NULL
    FROM set_aside
    WHERE source = 'operations' AND id = body->>'id'
      AND (kind = 'retry' OR queue NOT IN (SELECT queue FROM operations WHERE phase = 'broker'))
    RETURNING id
)
DELETE FROM set_aside WHERE source = 'operations' AND body->>'id' IN (SELECT id FROM resumed);

-- name: list_interrupted_queues
SELECT DISTINCT queue FROM operations JOIN set_aside ON source = 'operations' AND id = body->>'id'
WHERE kind <> 'retry' ORDER BY queue;

-- name: become_original
-- Rules, channels and incidents may have been deleted meanwhile.
INSERT INTO queue_pauses
SELECT kept.* FROM set_aside, jsonb_populate_record(NULL::queue_pauses, body) AS kept
WHERE source = 'queue_pauses' ON CONFLICT DO NOTHING;
INSERT INTO stopped_consumers
SELECT kept.* FROM set_aside, jsonb_populate_record(NULL::stopped_consumers, body) AS kept
WHERE source = 'stopped_consumers' ON CONFLICT DO NOTHING;
INSERT INTO cancels
SELECT kept.* FROM set_aside, jsonb_populate_record(NULL::cancels, body) AS kept
WHERE source = 'cancels' ON CONFLICT DO NOTHING;
INSERT INTO standing_orders
SELECT kept.* FROM set_aside, jsonb_populate_record(NULL::standing_orders, body) AS kept
WHERE source = 'standing_orders' ON CONFLICT DO NOTHING;
INSERT INTO alert_rule_channels
SELECT kept.* FROM set_aside, jsonb_populate_record(NULL::alert_rule_channels, body) AS kept
WHERE source = 'alert_rule_channels'
  AND rule_id IN (SELECT id FROM alert_rules) AND channel_id IN (SELECT id FROM alert_channels)
ON CONFLICT DO NOTHING;
INSERT INTO alert_deliveries
SELECT kept.* FROM set_aside, jsonb_populate_record(NULL::alert_deliveries, body) AS kept
WHERE source = 'alert_deliveries'
  AND incident_id IN (SELECT id FROM alert_incidents) AND channel_id IN (SELECT id FROM alert_channels)
ON CONFLICT DO NOTHING;
DELETE FROM set_aside WHERE source <> 'operations';
UPDATE attachment SET copy_of = NULL, copied_at = NULL;
