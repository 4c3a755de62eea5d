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

-- name: add_tallies
INSERT INTO tallies (body) VALUES ($1);
