-- name: list
SELECT id, name, role, created_by, created_at, expires_at, last_used_at FROM tokens ORDER BY id;

-- name: create
INSERT INTO tokens (name, secret_hash, role, created_by, expires_at) VALUES ($1, $2, $3, $4, $5)
ON CONFLICT DO NOTHING
RETURNING id, name, role, created_by, created_at, expires_at, last_used_at;

-- name: revoke
DELETE FROM tokens WHERE id = $1 RETURNING name;

-- name: find
-- Use is noted once a minute, so that most requests write nothing.
SELECT id, name, role, created_by, created_at, expires_at, last_used_at,
       coalesce(last_used_at < now() - interval '1 minute', true) AS last_use_is_old
FROM tokens
WHERE secret_hash = $1 AND (expires_at IS NULL OR expires_at > now());

-- name: note_use
UPDATE tokens SET last_used_at = now() WHERE id = $1;
