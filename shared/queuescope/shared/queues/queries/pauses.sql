-- name: lock
SELECT pg_advisory_xact_lock(hashtext('queue_pauses'), hashtext($1));

-- name: is_paused
SELECT EXISTS (SELECT FROM queue_pauses WHERE queue = $1);

-- name: begin
INSERT INTO queue_pauses (queue, paused_by) VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING true;

-- name: end
DELETE FROM queue_pauses WHERE queue = $1 RETURNING true;

-- name: list_unsettled
SELECT queue, true AS paused FROM queue_pauses
UNION
SELECT queue, false FROM stopped_consumers WHERE queue NOT IN (SELECT queue FROM queue_pauses);

-- name: note_consumers
INSERT INTO stopped_consumers (queue, worker, declaration)
SELECT $1, worker, declaration::jsonb FROM unnest($2::text[], $3::text[]) AS consumer (worker, declaration)
ON CONFLICT (queue, worker) DO UPDATE SET declaration = excluded.declaration, stopped_at = now();

-- name: list_consumers
SELECT worker, declaration, stopped_at, date_part('epoch', clock_timestamp() - stopped_at) AS stopped_seconds
FROM stopped_consumers WHERE queue = $1 ORDER BY worker;

-- name: forget_consumers
-- Another pause may have stopped the worker again meanwhile, which gives its row a new time.
DELETE FROM stopped_consumers
WHERE queue = $1 AND (worker, stopped_at) IN (SELECT * FROM unnest($2::text[], $3::timestamptz[]));

-- name: count_let_through
SELECT count(*) FROM runs
WHERE queue = $1 AND received_at > (SELECT paused_at FROM queue_pauses WHERE queue = $1);
