-- name: keep
-- Each replica of ingest may hear the same message.
INSERT INTO kept_messages AS kept (task_id, sent_at, retries, size_bytes, may_be_in_chord, queue, message)
SELECT * FROM unnest($1::text[], $2::float8[], $3::integer[], $4::integer[], $5::boolean[], $6::text[], $7::bytea[])
ON CONFLICT (task_id) DO UPDATE SET
    sent_at = excluded.sent_at, stored_at = now(), retries = excluded.retries, size_bytes = excluded.size_bytes,
    may_be_in_chord = excluded.may_be_in_chord, is_open = true, queue = excluded.queue, message = excluded.message
WHERE excluded.sent_at > kept.sent_at;

-- name: read
SELECT task_id, message FROM kept_messages WHERE task_id = ANY($1::text[]) AND message IS NOT NULL;

-- name: settle_open
-- A lost run stays open, since a late event may yet say that it succeeded. Skipping locked rows avoids a deadlock
-- with ingest or a retry, and leaves those to the next look.
WITH ended AS MATERIALIZED (
    SELECT task_id, (SELECT status FROM runs WHERE runs.task_id = kept.task_id LIMIT 1) AS status
    FROM kept_messages AS kept
    WHERE is_open AND NOT EXISTS (SELECT FROM live_runs WHERE live_runs.task_id = kept.task_id)
    FOR UPDATE SKIP LOCKED
), dropped AS (
    DELETE FROM kept_messages WHERE task_id IN (SELECT task_id FROM ended WHERE status = 'succeeded')
)
UPDATE kept_messages SET is_open = false
WHERE task_id IN (SELECT task_id FROM ended WHERE status NOT IN ('succeeded', 'lost', 'unknown'));

-- name: drop_all
DELETE FROM kept_messages;
