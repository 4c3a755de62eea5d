-- name: prepare
-- Planning for arrays of thousands of values would cost more than the work, and a plan made while the
-- table was small must not go on scanning it.
SET LOCAL plan_cache_mode = force_generic_plan;
SET LOCAL enable_seqscan = off;
SET LOCAL enable_bitmapscan = off;
SET LOCAL enable_hashjoin = off;
SET LOCAL enable_mergejoin = off;

-- name: read_runs
SELECT task_id, ctid, xmin, history, task_name, args, kwargs, root_id, parent_id, queue, queue_named_at,
       result, exception, traceback, status, marked_at, CASE WHEN marked_at IS NOT NULL THEN finished_at END,
       first_seen_at
FROM runs WHERE task_id = ANY($1::text[]);

-- name: insert_runs
-- Replicas insert, then update, each in order of id, so they cannot deadlock.
-- A run that another replica has just inserted is left out, and merged in the next round.
WITH inserted AS (
    INSERT INTO runs (
        task_id, first_seen_at, last_event_at, search_text, task_name, queue, queue_named_at, status, marked_at,
        worker, retries, eta, sent_at, received_at, started_at, finished_at, runtime_seconds, wait_seconds,
        buffer_wait_seconds, root_id, parent_id, args, kwargs, result, exception, traceback, history
    )
    SELECT * FROM unnest($1::merged_run[])
    ON CONFLICT (task_id) DO NOTHING
    RETURNING task_id
)
SELECT coalesce(array_agg(task_id), '{}') FROM inserted;

-- name: update_runs
-- Only the very row version that was read is replaced. A run that has changed since is left out too.
WITH updated AS (
    UPDATE runs SET
        first_seen_at = new.first_seen_at, last_event_at = new.last_event_at, search_text = new.search_text,
        task_name = new.task_name, queue = new.queue, queue_named_at = new.queue_named_at, status = new.status,
        marked_at = new.marked_at, worker = new.worker, retries = new.retries, eta = new.eta,
        sent_at = new.sent_at, received_at = new.received_at, started_at = new.started_at,
        finished_at = new.finished_at, runtime_seconds = new.runtime_seconds, wait_seconds = new.wait_seconds,
        buffer_wait_seconds = new.buffer_wait_seconds, root_id = new.root_id, parent_id = new.parent_id,
        args = new.args, kwargs = new.kwargs, result = new.result, exception = new.exception,
        traceback = new.traceback, history = new.history
    FROM ROWS FROM (unnest($1::tid[]), unnest($2::xid[]), unnest($3::merged_run[])) AS new (place, version)
    WHERE runs.ctid = new.place AND runs.xmin = new.version
    RETURNING runs.task_id
)
SELECT coalesce(array_agg(task_id), '{}') FROM updated;

-- name: add_tallies
INSERT INTO tallies (body) VALUES ($1);
