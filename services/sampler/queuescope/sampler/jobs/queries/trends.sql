-- name: take
DELETE FROM trends WHERE ctid = ANY(ARRAY(
    SELECT (
        SELECT ctid FROM trends
        WHERE (span_seconds, scope, ends_at, task_name, queue) = (grain, of_scope, to_timestamp(ends), of_task, of_queue)
    )
    FROM unnest($1::integer[], $2::text[], $3::bigint[], $4::text[], $5::text[])
        AS wanted (grain, of_scope, ends, of_task, of_queue)
))
RETURNING *, date_part('epoch', ends_at)::bigint AS own_end;

-- name: put
INSERT INTO trends (
    span_seconds, scope, ends_at, task_name, queue, sent, started, succeeded, failed, revoked, rejected, retried,
    wait, broker_wait, buffer_wait, runtime
)
SELECT unnest($1::integer[]), unnest($2::text[]), to_timestamp(unnest($3::bigint[])), unnest($4::text[]),
       unnest($5::text[]), unnest($6::bigint[]), unnest($7::bigint[]), unnest($8::bigint[]), unnest($9::bigint[]),
       unnest($10::bigint[]), unnest($11::bigint[]), unnest($12::bigint[]),
       unnest($13::bytea[]), unnest($14::bytea[]), unnest($15::bytea[]), unnest($16::bytea[]);

-- name: flag_earlier
-- No grain finer than such a rollup is whole before its end.
WITH flagged AS (
    UPDATE rollups SET is_in_trends = true WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM rollups WHERE NOT is_in_trends AND span_seconds > 60 ORDER BY span_seconds, ends_at LIMIT $1
    ))
    RETURNING *
), noted AS (
    UPDATE trend_grains SET whole_since = greatest(whole_since, (
        SELECT max(ends_at) FROM flagged WHERE flagged.span_seconds > trend_grains.span_seconds
    ))
    WHERE EXISTS (SELECT FROM flagged)
)
SELECT *, date_part('epoch', ends_at)::bigint AS own_end FROM flagged;

-- name: give_up_grain
UPDATE trend_grains SET whole_since = greatest(whole_since, to_timestamp($2)) WHERE span_seconds = $1;

-- name: prune
DELETE FROM trends WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM trends
    WHERE span_seconds = $1 AND scope IN ('task', 'queue', 'all') AND ends_at < to_timestamp($2) LIMIT $3
));
