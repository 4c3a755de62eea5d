-- name: by_id
SELECT task_id, task_name, status, reason, queue, worker, args, kwargs, args_shortened, result, exception_type,
       exception, traceback, retries, eta, first_seen_at, sent_at, received_at, started_at, finished_at,
       runtime_seconds, round(wait_seconds::numeric, 6)::float8 AS wait_seconds,
       round((wait_seconds - buffer_wait_seconds)::numeric, 6)::float8 AS broker_wait_seconds,
       round(buffer_wait_seconds::numeric, 6)::float8 AS buffer_wait_seconds,
       root_id, parent_id, cancel_requested_at, marked_at, history, number_keys = '{?}' AS is_unconverted,
       CASE WHEN status <> 'succeeded' AND started_at IS NOT NULL THEN (
           -- A busy worker can stamp a start after the task's first report.
           SELECT to_jsonb(said) FROM run_states AS said
           WHERE task_id = runs.task_id AND reported_at >= least(received_at, started_at)
       ) END AS progress
FROM runs WHERE task_id = ANY($1::text[]);

-- name: matching
-- The start of each query below. $5 comes from search_terms.py. $8 is JSON from filters.py, which the planner
-- reads as constants. The arguments of a run that has not started may be hidden, and then a search must not match them.
-- The indexes on name, queue and worker hold the minute. So ORDER BY indexed_minute DESC, first_seen_at DESC
-- reads one of them in order, and without those filters it reads the index on time.
WITH matching AS NOT MATERIALIZED (
    SELECT *, CASE WHEN coalesce($2::text, $3::text, $4::text) IS NOT NULL THEN first_seen_minute END AS indexed_minute
    FROM runs
    WHERE ($1::text[] IS NULL OR CASE cardinality($1) WHEN 1 THEN status = $1[1] ELSE status = ANY($1) END)
      AND ($2::text IS NULL OR task_name = $2)
      AND ($8::text::jsonb->>'name_like' IS NULL OR task_name LIKE $8::jsonb->>'name_like')
      AND ($8::jsonb->>'exception_type' IS NULL
        OR exception_type = $8::jsonb->>'exception_type' AND status <> 'succeeded')
      AND ($8::jsonb->>'cause' IS NULL OR causes @> ARRAY[($8::jsonb->>'cause')::bigint] AND causes IS NOT NULL)
      AND ($8::jsonb->>'root' IS NULL OR other_root_id IN ($8::jsonb->>'root', $8::jsonb->>'root_respelt')
        OR task_id IN ($8::jsonb->>'root', $8::jsonb->>'root_respelt') AND coalesce(root_id = task_id COLLATE "C", true))
      AND ($8::jsonb->>'ended_from' IS NULL OR finished_at >= to_timestamp(($8::jsonb->>'ended_from')::float8))
      AND ($8::jsonb->>'ended_to' IS NULL OR finished_at <= to_timestamp(($8::jsonb->>'ended_to')::float8))
      AND ($3::text IS NULL OR queue = $3) AND ($4::text IS NULL OR worker = $4)
      AND ($6::timestamptz IS NULL OR first_seen_at >= $6) AND ($7::timestamptz IS NULL OR first_seen_at <= $7)
      AND (coalesce($2, $3, $4) IS NULL OR ($6 IS NULL OR first_seen_minute >= date_bin('1 minute', $6, '2000-01-01Z'))
                                       AND ($7 IS NULL OR first_seen_minute <= $7))
      AND ($5::text[] IS NULL
        OR task_id BETWEEN $5[5] AND $5[6] OR task_id BETWEEN $5[7] AND $5[8] OR task_id BETWEEN $5[9] AND $5[10]
        OR $5[1] IS NOT NULL AND ($5[3] IS NULL OR number_keys && ARRAY[$5[3], '?']) AND (
            strpos(lower(task_name), $5[1]) > 0
            OR (($8::jsonb->'shows_waiting_args')::boolean OR started_at IS NOT NULL) AND (
                strpos(lower(args COLLATE "C"), $5[1]) > 0 OR strpos(lower(kwargs COLLATE "C"), $5[1]) > 0
            )
            OR strpos(lower(exception COLLATE "C"), $5[1]) > 0
            OR strpos(lower(earlier_exceptions COLLATE "C"), $5[1]) > 0
        ) AND ($5[2] IS NULL OR regexp_replace(
            lower(concat_ws(
                E'\n', task_name, CASE WHEN ($8::jsonb->'shows_waiting_args')::boolean OR started_at IS NOT NULL
                                       THEN concat_ws(E'\n', args, kwargs) END,
                exception, earlier_exceptions
            )), coalesce($5[4], '^'), ' ', 'g'
        ) ~ $5[2]))
)

-- name: all
SELECT FROM matching;

-- name: explain
EXPLAIN (FORMAT JSON)

-- name: page
-- $9 and $10 are the cursor. The order makes the count use the page's index rather than a scan.
SELECT array_agg(first_seen_at), array_agg(task_id), CASE
    WHEN $9 IS NULL AND $12 = 0 AND count(*) < $11 THEN count(*)
    ELSE (
        SELECT count(*) FROM (
            SELECT FROM matching
            ORDER BY indexed_minute DESC, CASE WHEN coalesce($2, $3, $4) IS NULL THEN first_seen_at END DESC LIMIT $13
        ) AS counted
    )
END
FROM (
    SELECT first_seen_at, task_id FROM matching
    WHERE $9::timestamptz IS NULL OR first_seen_at <= $9 AND (first_seen_at < $9 OR task_id < $10)
                                     AND (coalesce($2, $3, $4) IS NULL OR indexed_minute <= $9)
    ORDER BY indexed_minute DESC, first_seen_at DESC, task_id DESC LIMIT $11::integer OFFSET $12::integer
) AS page;

-- name: some
-- The inner query is planned as if all of it were wanted, and so uses an index, but runs only up to the limit.
, found AS MATERIALIZED (SELECT first_seen_at, task_id FROM matching)
SELECT * FROM found LIMIT $9;

-- name: count_some
, found AS MATERIALIZED (SELECT FROM matching)
SELECT count(*) FROM (SELECT FROM found LIMIT $9) AS counted;

-- name: shortened
-- Looking for the dots first spares most runs the pattern.
SELECT count(*), count(*) FILTER (WHERE (
    args LIKE '%...%' OR kwargs LIKE '%...%' OR args LIKE '%[cut]' OR kwargs LIKE '%[cut]'
) AND args_shortened)
FROM matching;

-- name: start_of_newest
SELECT first_seen_at FROM matching ORDER BY indexed_minute DESC, first_seen_at DESC OFFSET $9 LIMIT 1;

-- name: longest
, found AS MATERIALIZED (
    SELECT task_id, first_seen_at, CASE $9::text WHEN 'wait' THEN wait_seconds ELSE runtime_seconds END AS seconds
    FROM matching
)
SELECT ARRAY(
    SELECT task_id FROM found ORDER BY seconds DESC NULLS LAST, first_seen_at DESC, task_id DESC
    LIMIT $10::integer OFFSET $11::integer
), count(*), max(first_seen_at)
FROM found;

-- name: search
-- One pass gives the newest $11 matches after the cursor, and the count of all of those.
, found AS MATERIALIZED (
    SELECT task_id, first_seen_at FROM matching
    WHERE $9::timestamptz IS NULL OR first_seen_at < $9 OR task_id < $10
)
SELECT array_agg(first_seen_at), array_agg(task_id), (SELECT count(*) FROM found)
FROM (SELECT * FROM found ORDER BY first_seen_at DESC, task_id DESC LIMIT $11) AS newest;
