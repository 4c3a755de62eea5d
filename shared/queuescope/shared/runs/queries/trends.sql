-- name: grains
SELECT span_seconds, date_part('epoch', greatest(whole_since, (
    SELECT max(ends_at) FROM rollups WHERE NOT is_in_trends AND rollups.span_seconds > trend_grains.span_seconds
))) AS whole_since
FROM trend_grains;

-- name: spans
-- The start of the statements below. One snapshot sees a rollup on exactly one side of the union.
-- OFFSET 0 keeps each stretch an index scan of its own.
WITH spans AS (
    SELECT width_bucket(date_part('epoch', ends_at)::bigint - 1, $7::bigint[]) - 1 AS slot, *
    FROM (
        SELECT found.*
        FROM unnest($1::integer[], $2::bigint[], $3::bigint[]) AS stretch (grain, since, until), LATERAL (
            SELECT ends_at, queue, task_name, sent, started, succeeded, failed, revoked, rejected, retried,
                   wait, broker_wait, buffer_wait, runtime
            FROM trends
            WHERE span_seconds = grain AND scope = $4
              AND ends_at > to_timestamp(since) AND ends_at <= to_timestamp(until)
              AND ($5::text IS NULL OR queue = $5) AND ($6::text IS NULL OR task_name = $6)
            OFFSET 0
        ) AS found
        UNION ALL
        SELECT ends_at, queue, task_name, sent, started, succeeded, failed, revoked, rejected, retried,
               wait, broker_wait, buffer_wait, runtime
        FROM rollups
        WHERE NOT is_in_trends AND ends_at > to_timestamp(($7::bigint[])[1])
          AND ends_at <= to_timestamp(($7::bigint[])[cardinality($7::bigint[])])
          AND ($5::text IS NULL OR queue = $5) AND ($6::text IS NULL OR task_name = $6)
    ) AS both_sides
), totals AS (
    SELECT {by},
           sum(sent)::bigint AS sent, sum(started)::bigint AS started, sum(succeeded)::bigint AS succeeded,
           sum(failed)::bigint AS failed, sum(revoked)::bigint AS revoked, sum(rejected)::bigint AS rejected,
           sum(retried)::bigint AS retried,
           string_agg(wait, '') AS wait, string_agg(broker_wait, '') AS broker_wait,
           string_agg(buffer_wait, '') AS buffer_wait, string_agg(runtime, '') AS runtime
    FROM spans GROUP BY {by}
)

-- name: by_queue
SELECT queue AS name, * FROM totals;

-- name: by_task_name
SELECT task_name AS name, * FROM totals;

-- name: sizes
SELECT queue, started FROM totals ORDER BY started;

-- name: by_time
SELECT slot, sent, started, succeeded, failed, revoked, rejected, retried, wait, runtime FROM totals;

-- name: by_time_and_task_name
SELECT slot, task_name, sent, started, succeeded, failed, revoked, rejected, retried, wait, runtime FROM totals;
