-- name: save
INSERT INTO snapshots (name, taken_at, body) VALUES ($1, $2, $3)
ON CONFLICT (name) DO UPDATE SET taken_at = excluded.taken_at, body = excluded.body;

-- name: load
-- $2 is the time of the copy that the caller already has.
SELECT CASE WHEN taken_at IS DISTINCT FROM $2 THEN body END AS body FROM snapshots WHERE name = $1;
