-- name: drawn
-- The start of the three statements below. Runs $1 to $2 of $3, which lie evenly over the week up to $4 and are
-- shaped like those of bench/stream.py. Every fiftieth fails.
WITH drawn AS (
    SELECT gen_random_uuid()::text AS id, $4::timestamptz - interval '7 days' * (1 - n::float8 / $3::integer) AS sent,
           floor(random() * 1e6)::integer AS number, exp(random() * 8 - 6) AS wait, exp(random() * 6 - 5) AS runtime,
           ($7::text[])[1 + floor(random() * cardinality($7))] AS worker,
           CASE WHEN n % 50 = 0 THEN 'TimeoutError(''upstream did not answer'')' END AS error
    FROM generate_series($1::integer, $2::integer) AS n WHERE (n % 50 = 0) = ANY($8::boolean[])
), named AS NOT MATERIALIZED (
    SELECT *, sent + wait / 4 * interval '1 s' AS received, sent + wait * interval '1 s' AS started,
           sent + (wait + runtime) * interval '1 s' AS finished,
           ($5::text[])[1 + number % cardinality($5)] AS name, ($6::text[])[1 + number % cardinality($6)] AS queue,
           '(' || number || ',)' AS args, '{''account'': ''acct-' || number % 9973 || ''', ''notify'': True}' AS kwargs,
           right(number::text, 4) || ' ' || number % 9973 AS numbers
    FROM drawn
), whole AS NOT MATERIALIZED (
    -- The four steps, as MessagePack.
    SELECT *, '\x9495cb'::bytea || float8send(date_part('epoch', sent)) || '\x0000a0'::bytea || zero
           || '\x95cb'::bytea || float8send(date_part('epoch', received)) || '\x0100'::bytea || host || zero
           || '\x95cb'::bytea || float8send(date_part('epoch', started)) || '\x0200'::bytea || host || zero
           || '\x95cb'::bytea || float8send(date_part('epoch', finished))
           || CASE WHEN error IS NULL THEN '\x0800'::bytea || host || '\xcb'::bytea || float8send(runtime)
                   ELSE '\x0600'::bytea || host || zero END AS steps
    FROM named, LATERAL (
        SELECT '\xcb0000000000000000'::bytea AS zero, set_byte('\x00', 0, 160 + length(worker)) || worker::bytea AS host
    ) AS pieces
)

-- name: succeeded
INSERT INTO {table} (
    task_id, first_seen_at, status, task_name, queue, worker, received_at, started_at, finished_at, runtime_seconds,
    args, kwargs, result, numbers
)
SELECT id, sent, 'succeeded', name, queue, worker, received, started, finished, runtime, args, kwargs,
       '{''items'': 7}', numbers
FROM named;

-- name: unsuccessful
INSERT INTO {table} (
    task_id, first_seen_at, last_event_at, status, task_name, queue, worker, sent_at, received_at, started_at,
    finished_at, runtime_seconds, wait_seconds, buffer_wait_seconds, queue_named_at, retries, args, kwargs, numbers,
    exception_type, exception, traceback, causes, history
)
SELECT id, sent, finished, 'failed', name, queue, worker, sent, received, started, finished, runtime, wait,
       wait * 0.75, date_part('epoch', sent), 0, args, kwargs, numbers, 'TimeoutError', error, E'Traceback\n' || error,
       ARRAY[1 + number % (10 * cardinality($5))],
       '\x83a5'::bytea || 'steps' || steps || '\xa6'::bytea || 'errors' || '\x9191cb'::bytea
           || float8send(date_part('epoch', finished)) || '\xa9'::bytea || 'forgotten' || '\x93000000'::bytea
FROM whole;

-- name: failures
-- What ingest would have counted, in buckets of the lengths $1. Each task name has ten causes, which never let up.
WITH groups AS (
    INSERT INTO failure_groups (
        id, family, task_name, exception_type, first_seen_at, last_seen_at, message, location, queue, last_task_id,
        failed, retried, failing_since
    )
    SELECT causes[1], -causes[1], min(task_name), 'TimeoutError', min(finished_at), max(finished_at),
           'upstream did not answer', 'shop/tasks.py:' || causes[1] || ' in work', min(queue), max(task_id), count(*), 0,
           min(finished_at)
    FROM runs WHERE status = 'failed' GROUP BY causes[1]
)
INSERT INTO failure_counts (group_id, span_seconds, starts_at, failed, retried)
SELECT causes[1], span, date_bin(make_interval(secs => span), finished_at, '1970-01-01Z'), count(*), 0
FROM runs, unnest($1::integer[]) AS span WHERE status = 'failed' GROUP BY 1, 2, 3 ORDER BY 3;

-- name: of_schema_5
INSERT INTO runs (
    task_id, first_seen_at, last_event_at, search_text, status, task_name, queue, worker, sent_at, received_at,
    started_at, finished_at, runtime_seconds, wait_seconds, buffer_wait_seconds, queue_named_at, root_id,
    args, kwargs, result, exception, traceback, history
)
SELECT id, sent, finished, lower(concat_ws(E'\n', id, name, args, kwargs, coalesce(error, ''))),
       CASE WHEN error IS NULL THEN 'succeeded' ELSE 'failed' END, name, queue, worker, sent, received, started,
       finished, runtime, wait, wait * 0.75, date_part('epoch', sent), id, args, kwargs,
       CASE WHEN error IS NULL THEN '{''items'': 7}' END, error, E'Traceback\n' || error, steps
FROM whole;

-- name: indexes
SELECT indexname, indexdef FROM pg_indexes WHERE tablename = $1 AND indexname <> tablename || '_pkey';

-- name: tallies
-- What ingest would have noted for the runs of hour $1. Old ones go straight to their hour, as they would end up.
-- One tally stands for $4 runs.
SELECT $4::integer, queue, task_name, status, at, at, at, wait_seconds, buffer_wait_seconds, runtime_seconds,
       CASE status WHEN 'failed' THEN $3::bytea ELSE $2::bytea END, coalesce(exception_type, ''), true, true
FROM runs, date_part('epoch', CASE WHEN $1 < now() - interval '4 hours' THEN $1 ELSE started_at END) AS at
WHERE first_seen_at >= $1 AND first_seen_at < $1 + interval '1 hour' / $4::integer;

-- name: samples
WITH minutes AS (
    SELECT generate_series(date_trunc('minute', now()) - interval '14 days', now() - interval '1 minute', '1 minute') AS at
), depths AS (
    INSERT INTO queue_samples SELECT at, random() * 500, queue FROM minutes, unnest($1::text[]) AS queue
)
INSERT INTO broker_samples SELECT at, true, random(), 5e7, 0, 40 FROM minutes;

-- name: for_peer
SELECT task_id, task_name, status, queue, worker, args, kwargs, started_at, finished_at, runtime_seconds, exception,
       traceback, retries AS retry_count, root_id, last_event_at AS updated_at
FROM runs ORDER BY first_seen_at;

-- name: bytes
SELECT sum(pg_total_relation_size(inhrelid))::bigint FROM pg_inherits WHERE inhparent = 'stored_runs'::regclass;
