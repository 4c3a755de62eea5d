-- name: members
-- The start of each query that gives runs, with the fields of `Member` in order. A run whose root no event has
-- named counts as its own.
WITH members AS NOT MATERIALIZED (
    SELECT task_id, task_name, status, coalesce(root_id, task_id COLLATE "default") AS root_id, parent_id, queue, worker,
           retries, first_seen_at, sent_at, eta, received_at, started_at, finished_at, wait_seconds, runtime_seconds,
           CASE WHEN status <> 'succeeded' THEN left(coalesce(reason, exception), 200) END AS error, other_root_id
    FROM runs
)

-- name: by_id
SELECT * FROM members WHERE task_id = ANY($1::text[]);

-- name: by_id_around
-- Those of $1 among $4 runs at most that were first seen from $2 to $3.
SELECT * FROM (SELECT * FROM members WHERE first_seen_at BETWEEN $2 AND $3 LIMIT $4) AS around
WHERE task_id IN (SELECT unnest($1::text[]));

-- name: descendants
SELECT * FROM members WHERE other_root_id = ANY($1::text[]) LIMIT $2;

-- name: descendants_of_many
-- The subquery hides the roots from the planner, which would weigh each of them against every table.
SELECT * FROM members WHERE other_root_id = ANY((SELECT $1::text[])::text[]) LIMIT $2;

-- name: unsuccessful_descendants
SELECT * FROM members WHERE other_root_id = ANY($1::text[]) AND status <> 'succeeded' LIMIT $2;

-- name: sent_beside
-- Roots that are still on the broker, and were sent within a second of $1.
SELECT * FROM members
WHERE status = 'queued' AND received_at IS NULL AND other_root_id IS NULL
  AND first_seen_at BETWEEN $1::timestamptz - interval '1 second' AND $1::timestamptz + interval '1 second'
ORDER BY abs(date_part('epoch', first_seen_at - $1)) LIMIT 100;

-- name: children
-- No index holds the parent, so this looks among $3 runs of the workflow at most.
SELECT *, count(*) OVER () FROM (SELECT * FROM members WHERE other_root_id = $1 LIMIT $3) AS some_runs
WHERE parent_id = $2 ORDER BY status = 'succeeded', first_seen_at LIMIT $4;

-- name: first_failure
-- Under the root $1, or in the group $2.
SELECT * FROM (
    (SELECT * FROM members WHERE (other_root_id = $1 OR task_id = $1) AND status = ANY($3::text[]) LIMIT 100)
    UNION ALL
    (SELECT * FROM members WHERE status = ANY($3::text[])
     AND task_id = ANY(ARRAY(SELECT task_id FROM run_groups WHERE group_id = $2 LIMIT $4)) LIMIT 100)
) AS failures
ORDER BY finished_at LIMIT 1;

-- name: telling
-- Of the runs with the statuses $1 that belong to a workflow, the one that says most about each workflow: one
-- on a stalled queue ($2), or else one that runs, or else the earliest. Each branch reads $3 runs at most. Roots
-- are mostly lone tasks, and each takes a look into every table to tell, so only the latest $4 get one.
, descendants AS (
    SELECT task_id, other_root_id AS workflow, status, queue, received_at, first_seen_at FROM members
    WHERE status = ANY($1::text[]) AND other_root_id <> '' AND other_root_id <> task_id
    ORDER BY first_seen_at DESC LIMIT $3
), stalled AS (
    SELECT task_id, other_root_id, status, queue, received_at, first_seen_at FROM members
    WHERE status = ANY($1::text[]) AND queue = ANY($2::text[]) AND other_root_id <> '' AND other_root_id <> task_id
    LIMIT $3 / 5
), roots AS MATERIALIZED (
    SELECT task_id, task_id COLLATE "default" AS workflow, status, queue, received_at, first_seen_at FROM members
    WHERE status = ANY($1::text[]) AND status <> 'queued' AND other_root_id IS NULL
    ORDER BY first_seen_at DESC LIMIT $4
), parents AS (
    SELECT * FROM roots WHERE EXISTS (SELECT FROM runs WHERE other_root_id = roots.workflow OFFSET 0)
), grouped AS (
    SELECT task_id, group_id COLLATE "default", status, queue, received_at, first_seen_at
    FROM (SELECT task_id, group_id FROM run_groups ORDER BY seen_at DESC LIMIT $3 / 2) AS latest
    JOIN members USING (task_id)
    WHERE status = ANY($1::text[]) AND other_root_id IS NULL
), chosen AS (
    SELECT DISTINCT ON (workflow) task_id, first_seen_at, received_at IS NULL AND queue = ANY($2) AS is_stalled
    FROM (TABLE descendants UNION ALL TABLE stalled UNION ALL TABLE parents UNION ALL TABLE grouped) AS every
    ORDER BY workflow, is_stalled DESC NULLS LAST, status = 'started' DESC, first_seen_at
)
SELECT *, (SELECT count(*) FROM descendants) = $3 FROM members WHERE status = ANY($1::text[]) AND task_id = ANY(ARRAY(
    SELECT task_id FROM chosen ORDER BY coalesce(is_stalled, false) DESC, first_seen_at DESC LIMIT $5
));

-- name: failures_under
SELECT failure.* FROM unnest($1::text[]) AS root, LATERAL (
    SELECT * FROM members WHERE (other_root_id = root OR task_id = root) AND status = ANY($2::text[]) LIMIT 1
) AS failure;

-- name: latest_roots
SELECT * FROM members WHERE status = ANY($1::text[]) AND other_root_id IS NULL ORDER BY first_seen_at DESC LIMIT $2;

-- name: kept
-- Those of $1 whose messages are kept, until they add up to $2 bytes.
SELECT task_id FROM (
    SELECT task_id, sum(size_bytes) OVER (ORDER BY place) AS bytes
    FROM unnest($1::text[]) WITH ORDINALITY AS wanted (task_id, place) JOIN kept_messages USING (task_id)
    WHERE message IS NOT NULL
) AS sized
WHERE bytes <= $2 ORDER BY bytes;

-- name: groups_of
SELECT task_id, group_id, chord_id FROM run_groups WHERE task_id = ANY($1::text[]);

-- name: in_groups
-- $1 holds the ids of groups or of chords' callbacks.
SELECT task_id, group_id, chord_id FROM run_groups WHERE group_id = ANY($1::text[]) OR chord_id = ANY($1::text[])
LIMIT $2;

-- name: workers
SELECT name, (report -> 'config' ->> 'sends_sent_events')::boolean AS sends_sent_events,
       report ->> 'plugin' IS NOT NULL AS has_plugin
FROM workers WHERE name = ANY($1::text[]);
