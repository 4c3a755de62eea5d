-- name: prepare
-- Planning for arrays of thousands of values would cost more than the work, and a plan made while the
-- table was small must not go on scanning it.
SET LOCAL plan_cache_mode = force_generic_plan;
SET LOCAL enable_seqscan = off;
SET LOCAL enable_bitmapscan = off;
SET LOCAL enable_hashjoin = off;
SET LOCAL enable_mergejoin = off;

-- name: lock_runs
-- Replicas lock, then insert, each in order of id, and only then update. So they cannot deadlock.
SELECT task_id, history, coalesce(task_name, ''), coalesce(args, ''), coalesce(kwargs, ''),
       coalesce(root_id, ''), coalesce(parent_id, ''), coalesce(queue, ''), coalesce(queue_named_at, 0),
       coalesce(result, ''), coalesce(exception, ''), coalesce(traceback, ''), status,
       date_part('epoch', marked_at)
FROM runs WHERE task_id = ANY($1::text[])
ORDER BY task_id
FOR NO KEY UPDATE;

-- name: batch
-- The start of both statements below.
WITH batch AS NOT MATERIALIZED (
    SELECT unnest($1::text[]) AS task_id,
           unnest($2::boolean[]) AS keeps_mark,
           to_timestamp(unnest($3::float8[])) AS first_seen_at,
           to_timestamp(unnest($4::float8[])) AS last_event_at,
           unnest($5::text[]) AS search_text,
           nullif(unnest($6::text[]), '') AS task_name,
           nullif(unnest($7::text[]), '') AS queue,
           unnest($8::float8[]) AS queue_named_at,
           unnest($9::text[]) AS status,
           unnest($10::text[]) AS worker,
           unnest($11::integer[]) AS retries,
           to_timestamp(unnest($12::float8[])) AS eta,
           to_timestamp(unnest($13::float8[])) AS sent_at,
           to_timestamp(unnest($14::float8[])) AS received_at,
           to_timestamp(unnest($15::float8[])) AS started_at,
           to_timestamp(unnest($16::float8[])) AS finished_at,
           unnest($17::float8[]) AS runtime_seconds,
           unnest($18::float8[]) AS wait_seconds,
           unnest($19::float8[]) AS buffer_wait_seconds,
           nullif(unnest($20::text[]), '') AS root_id,
           nullif(unnest($21::text[]), '') AS parent_id,
           nullif(unnest($22::text[]), '') AS args,
           nullif(unnest($23::text[]), '') AS kwargs,
           nullif(unnest($24::text[]), '') AS result,
           nullif(unnest($25::text[]), '') AS exception,
           nullif(unnest($26::text[]), '') AS traceback,
           unnest($27::bytea[]) AS history
)

-- name: insert_runs
-- A run that another replica has just inserted is left out, and merged in the next round.
, inserted AS (
    INSERT INTO runs (
        task_id, first_seen_at, last_event_at, search_text, task_name, queue, queue_named_at, status, worker,
        retries, eta, sent_at, received_at, started_at, finished_at, runtime_seconds, wait_seconds,
        buffer_wait_seconds, root_id, parent_id, args, kwargs, result, exception, traceback, history
    )
    SELECT task_id, first_seen_at, last_event_at, search_text, task_name, queue, queue_named_at, status, worker,
           retries, eta, sent_at, received_at, started_at, finished_at, runtime_seconds, wait_seconds,
           buffer_wait_seconds, root_id, parent_id, args, kwargs, result, exception, traceback, history
    FROM batch
    ON CONFLICT (task_id) DO NOTHING
    RETURNING task_id
)
SELECT coalesce(array_agg(task_id), '{}') FROM inserted;

-- name: update_runs
UPDATE runs SET
    status = CASE WHEN keeps_mark THEN runs.status ELSE batch.status END,
    finished_at = CASE WHEN keeps_mark THEN runs.finished_at ELSE batch.finished_at END,
    marked_at = CASE WHEN keeps_mark THEN runs.marked_at END,
    first_seen_at = least(runs.first_seen_at, batch.first_seen_at),
    last_event_at = batch.last_event_at, search_text = batch.search_text, task_name = batch.task_name,
    queue = batch.queue, queue_named_at = batch.queue_named_at, worker = batch.worker,
    retries = batch.retries, eta = batch.eta, sent_at = batch.sent_at, received_at = batch.received_at,
    started_at = batch.started_at, runtime_seconds = batch.runtime_seconds,
    wait_seconds = batch.wait_seconds, buffer_wait_seconds = batch.buffer_wait_seconds,
    root_id = batch.root_id, parent_id = batch.parent_id, args = batch.args, kwargs = batch.kwargs,
    result = batch.result, exception = batch.exception, traceback = batch.traceback, history = batch.history
FROM batch
WHERE runs.task_id = batch.task_id;

-- name: add_tallies
INSERT INTO tallies (body) VALUES ($1);
