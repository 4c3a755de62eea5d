-- name: runs
-- $1 finished runs, evenly over the week up to $2, shaped like those of bench/stream.py.
INSERT INTO runs (
    task_id, first_seen_at, last_event_at, search_text, status, task_name, queue, worker, sent_at, received_at,
    started_at, finished_at, runtime_seconds, wait_seconds, buffer_wait_seconds, queue_named_at, root_id,
    args, kwargs, result, exception, traceback, history
)
SELECT id, sent, finished, lower(concat_ws(E'\n', id, name, args, kwargs, coalesce(error, ''))),
       CASE WHEN error IS NULL THEN 'succeeded' ELSE 'failed' END, name, queue, worker, sent,
       sent + wait / 4 * interval '1 s', sent + wait * interval '1 s', finished, runtime, wait, wait * 0.75,
       date_part('epoch', sent), id, args, kwargs, CASE WHEN error IS NULL THEN '{''items'': 7}' END, error,
       E'Traceback\n' || error, $6
FROM (
    SELECT gen_random_uuid()::text AS id, $2::timestamptz - interval '7 days' * (1 - n::float8 / $1::integer) AS sent,
           floor(random() * 1e6)::integer AS number, exp(random() * 8 - 6) AS wait, exp(random() * 6 - 5) AS runtime,
           ($5::text[])[1 + floor(random() * cardinality($5))] AS worker,
           CASE WHEN random() < 0.02 THEN 'TimeoutError(''upstream did not answer'')' END AS error
    FROM generate_series(1, $1) AS n
) AS drawn, LATERAL (
    SELECT sent + (wait + runtime) * interval '1 s' AS finished,
           ($3::text[])[1 + number % cardinality($3)] AS name, ($4::text[])[1 + number % cardinality($4)] AS queue,
           '(' || number || ',)' AS args, '{''account'': ''acct-' || number % 9973 || ''', ''notify'': True}' AS kwargs
) AS named;

-- name: indexes
SELECT indexname, indexdef FROM pg_indexes WHERE tablename = 'runs' AND indexname <> 'runs_pkey';

-- name: tallies
-- What ingest would have noted for the runs of hour $1. Old ones go straight to their hour, as they would end up.
SELECT 1, queue, task_name, status, at, at, at, wait_seconds, buffer_wait_seconds, runtime_seconds,
       CASE status WHEN 'failed' THEN $3::bytea ELSE $2::bytea END, coalesce(split_part(exception, '(', 1), ''), true, true
FROM runs, date_part('epoch', CASE WHEN $1 < now() - interval '4 hours' THEN $1 ELSE started_at END) AS at
WHERE first_seen_at >= $1 AND first_seen_at < $1 + interval '1 hour';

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
