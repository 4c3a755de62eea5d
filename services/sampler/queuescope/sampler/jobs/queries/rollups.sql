-- name: lock
-- A leader that has just lost its lease may still be in here.
SELECT pg_advisory_xact_lock(hashtext('queuescope.rollups'));

-- name: take_tallies
DELETE FROM tallies WHERE id = ANY(ARRAY(
    SELECT id FROM (
        SELECT id, sum(octet_length(body)) OVER (ORDER BY id) - octet_length(body) AS bytes_before
        FROM (SELECT id, body FROM tallies ORDER BY id LIMIT 2000) AS first
    ) AS sized WHERE bytes_before < $1
))
RETURNING body;

-- name: add_rollups
INSERT INTO rollups (
    span_seconds, queue, task_name, ends_at, sent, started, succeeded, failed, revoked, rejected, retried,
    wait, broker_wait, buffer_wait, runtime, is_in_trends
)
SELECT $1, unnest($2::text[]), unnest($3::text[]), to_timestamp(unnest($4::bigint[])),
       unnest($5::integer[]), unnest($6::integer[]), unnest($7::integer[]), unnest($8::integer[]),
       unnest($9::integer[]), unnest($10::integer[]), unnest($11::integer[]),
       unnest($12::bytea[]), unnest($13::bytea[]), unnest($14::bytea[]), unnest($15::bytea[]), $1 > 60
ON CONFLICT (ends_at, span_seconds, queue, task_name) DO UPDATE SET
    sent = rollups.sent + excluded.sent, started = rollups.started + excluded.started,
    succeeded = rollups.succeeded + excluded.succeeded, failed = rollups.failed + excluded.failed,
    revoked = rollups.revoked + excluded.revoked, rejected = rollups.rejected + excluded.rejected,
    retried = rollups.retried + excluded.retried,
    wait = rollups.wait || excluded.wait, broker_wait = rollups.broker_wait || excluded.broker_wait,
    buffer_wait = rollups.buffer_wait || excluded.buffer_wait, runtime = rollups.runtime || excluded.runtime;

-- name: take_old
-- Takes the rollups of span $1 that make up some whole spans of $2, once those are $3 seconds old.
WITH chosen AS (
    SELECT DISTINCT ceil(date_part('epoch', ends_at) / $2::integer)::bigint * $2::integer AS ends, queue, task_name
    FROM (
        SELECT * FROM rollups
        WHERE span_seconds = $1
          AND ends_at <= to_timestamp(floor((date_part('epoch', now()) - $3::integer) / $2::integer) * $2::integer)
        ORDER BY ends_at LIMIT $4
    ) AS oldest
), taken AS (
    DELETE FROM rollups USING chosen
    WHERE span_seconds = $1 AND rollups.queue = chosen.queue AND rollups.task_name = chosen.task_name
      AND ends_at = ANY(ARRAY(SELECT to_timestamp(generate_series(ends - $2::integer + $1, ends, $1))))
    RETURNING ends, rollups.*
)
SELECT *, date_part('epoch', ends_at)::bigint AS own_end FROM taken;

-- name: read_counters
SELECT queue, task_name, coalesce(totals, '{}') AS totals, coalesce(exported, '{}') AS exported
FROM unnest($1::text[], $2::text[]) AS wanted (queue, task_name) LEFT JOIN counters USING (queue, task_name);

-- name: write_counters
INSERT INTO counters (queue, task_name, totals, exported)
SELECT unnest($1::text[]), unnest($2::text[]), unnest($3::text[])::jsonb, unnest($4::text[])::jsonb
ON CONFLICT (queue, task_name) DO UPDATE SET
    totals = excluded.totals, exported = excluded.exported, updated_at = now();

-- name: rates
-- Over the minute under way and the one before it, or since events were first stored if that is later.
SELECT queue, greatest(sum(sent), 0) / seconds AS in_per_second, greatest(sum(started), 0) / seconds AS out_per_second
FROM rollups, installation,
     greatest(date_trunc('minute', now()) - interval '1 minute', lower(covered)) AS since,
     greatest(date_part('epoch', now() - since), 1) AS seconds
WHERE ends_at > since AND span_seconds = 60
GROUP BY queue, seconds;
