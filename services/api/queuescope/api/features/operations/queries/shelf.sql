-- Statements that begin with $1 and $2, an operation and an attempt, change nothing after a takeover.

-- name: progress
SELECT shelf_progress FROM operations WHERE id = $1;

-- name: save_progress
UPDATE operations SET shelf_progress = $3, may_repeat = may_repeat OR $4 WHERE id = $1 AND attempt = $2;

-- name: put
-- The lock makes a takeover wait for this statement. A parcel that is cleared twice keeps its first note.
INSERT INTO operation_parcels (operation_id, number, messages, note)
SELECT id, $3, $4, $5 FROM operations WHERE id = $1 AND attempt = $2 FOR SHARE
ON CONFLICT (operation_id, number) DO UPDATE
SET messages = excluded.messages, note = coalesce(operation_parcels.note, excluded.note);

-- name: get
SELECT messages FROM operation_parcels WHERE operation_id = $1 AND number = $2;

-- name: notes
SELECT number, note FROM operation_parcels
WHERE operation_id = $1 AND number > $2 AND note IS NOT NULL ORDER BY number LIMIT $3;
