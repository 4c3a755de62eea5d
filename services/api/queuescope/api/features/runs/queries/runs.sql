-- name: by_id
SELECT task_id, task_name, status, queue, worker, args, kwargs, result, exception, traceback, retries, eta,
       first_seen_at, sent_at, received_at, started_at, finished_at, runtime_seconds,
       round(wait_seconds::numeric, 6)::float8 AS wait_seconds,
       round((wait_seconds - buffer_wait_seconds)::numeric, 6)::float8 AS broker_wait_seconds,
       round(buffer_wait_seconds::numeric, 6)::float8 AS buffer_wait_seconds,
       root_id, parent_id, cancel_requested_at
FROM runs WHERE task_id = ANY($1::text[]);

-- name: matching
-- The start of each query below. Unless $8, the arguments of a run that has not started are hidden,
-- so a search must not match them. The planner takes `= 1` to be rarely true, and so scans in parallel.
WITH matching AS NOT MATERIALIZED (
    SELECT * FROM runs
    WHERE ($1::text IS NULL OR status = $1) AND ($2::text IS NULL OR task_name = $2)
      AND ($3::text IS NULL OR queue = $3) AND ($4::text IS NULL OR worker = $4)
      AND ($6::timestamptz IS NULL OR first_seen_at >= $6) AND ($7::timestamptz IS NULL OR first_seen_at <= $7)
      AND ($5::text IS NULL OR least(strpos(search_text, $5), 1) = 1 AND (
          $8::boolean OR started_at IS NOT NULL
          OR strpos(split_part(search_text, E'\n', 1), $5) + strpos(split_part(search_text, E'\n', 2), $5) > 0
      ))
)

-- name: all
SELECT FROM matching;

-- name: explain
EXPLAIN (FORMAT JSON)

-- name: page
-- $9 and $10 are the cursor. The order makes the count use the page's index rather than a scan.
SELECT task_ids, CASE
    WHEN $9 IS NULL AND $12 = 0 AND cardinality(task_ids) < $11 THEN cardinality(task_ids)
    ELSE (SELECT count(*) FROM (SELECT FROM matching ORDER BY first_seen_at DESC LIMIT $13) AS counted)
END
FROM (
    SELECT ARRAY(
        SELECT task_id FROM matching
        WHERE $9::timestamptz IS NULL OR first_seen_at <= $9 AND (first_seen_at < $9 OR task_id < $10)
        ORDER BY first_seen_at DESC, task_id DESC LIMIT $11::integer OFFSET $12::integer
    ) AS task_ids OFFSET 0
) AS page;

-- name: start_of_newest
SELECT first_seen_at FROM matching
WHERE $9::timestamptz IS NULL OR first_seen_at <= $9 AND (first_seen_at < $9 OR task_id < $10)
ORDER BY first_seen_at DESC OFFSET $11 LIMIT 1;

-- name: search
-- One pass gives the page and the count. Only with $13 does it count what lies before the cursor.
, found AS MATERIALIZED (
    SELECT task_id, first_seen_at FROM matching WHERE $13 OR $9::timestamptz IS NULL OR first_seen_at <= $9
)
SELECT ARRAY(
    SELECT task_id FROM found
    WHERE $9::timestamptz IS NULL OR first_seen_at <= $9 AND (first_seen_at < $9 OR task_id < $10)
    ORDER BY first_seen_at DESC, task_id DESC LIMIT $11 OFFSET $12
), (SELECT count(*) FROM found);
