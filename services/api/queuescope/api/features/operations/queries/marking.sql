-- name: claim_chunk
UPDATE operation_chunks SET is_marked = true
WHERE operation_id = $1 AND number = (
    SELECT number FROM operation_chunks WHERE operation_id = $1 AND NOT is_marked
    ORDER BY number LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
)
RETURNING number;

-- name: any_unmarked
SELECT EXISTS (SELECT FROM operation_chunks WHERE operation_id = $1 AND NOT is_marked);

-- name: count
UPDATE operations SET chunks_marked = chunks_marked + 1, runs_changed = runs_changed + $2 WHERE id = $1;
