-- name: described
-- The start of the two queries below.
WITH described AS NOT MATERIALIZED (
    SELECT id, kind, scope, queue, target, task_name, q, permanent, list_keys, undo_of, username, created_at,
           finished_at, state, phase, trouble, error, total, scanned, missed, affected, chunks, chunks_marked,
           runs_changed, held, is_best_guess, may_repeat, census, rolled_back, lost, skipped, retry, stopped_by,
           (SELECT coalesce(sum(size - restored), 0) FROM operation_chunks
            WHERE operation_id = operations.id AND messages IS NOT NULL) AS in_trash,
           (SELECT undo.id FROM operations AS undo
            WHERE undo.undo_of = operations.id AND undo.state <> 'failed'
            ORDER BY undo.created_at DESC LIMIT 1) AS undone_by
    FROM operations
)

-- name: by_id
SELECT * FROM described WHERE id = $1;

-- name: page
SELECT * FROM described WHERE id IN (
    SELECT id FROM operations WHERE $1::text IS NULL OR queue = $1 ORDER BY created_at DESC LIMIT $2 OFFSET $3
) ORDER BY created_at DESC;

-- name: count
SELECT count(*) FROM operations WHERE $1::text IS NULL OR queue = $1;

-- name: task_ids
SELECT ARRAY(
    SELECT task_id FROM operation_chunks, unnest(task_ids) WITH ORDINALITY AS listed (task_id, place)
    WHERE operation_id = $1 AND first_position < $2::bigint + $3 AND first_position + size > $3
      AND first_position + place > $3
    ORDER BY number, place LIMIT $2
), (SELECT coalesce(sum(size), 0) FROM operation_chunks WHERE operation_id = $1);
