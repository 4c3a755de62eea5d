-- name: lock
-- Without it, two admins could each demote the other, and two replicas each make a first admin.
LOCK TABLE users IN SHARE ROW EXCLUSIVE MODE;

-- name: list
SELECT username, role, created_at, last_sign_in_at FROM users ORDER BY username;

-- name: get
SELECT username, role, created_at, last_sign_in_at FROM users WHERE username = $1;

-- name: count_admins
SELECT count(*) FROM users WHERE role = 'admin';

-- name: add
INSERT INTO users (username, password_hash, role) VALUES ($1, $2, $3)
ON CONFLICT DO NOTHING
RETURNING username, role, created_at, last_sign_in_at;

-- name: change
UPDATE users SET role = coalesce($2, role), password_hash = coalesce($3, password_hash) WHERE username = $1;

-- name: end_sessions
DELETE FROM sessions WHERE username = $1 AND secret_hash IS DISTINCT FROM $2;

-- name: remove
DELETE FROM users WHERE username = $1;
