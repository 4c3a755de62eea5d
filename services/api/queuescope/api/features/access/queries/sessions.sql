-- name: password_hash
SELECT password_hash FROM users WHERE username = $1;

-- name: start
-- Matching the hash again refuses a password that was changed while it was being checked.
WITH signed_in AS (
    UPDATE users SET last_sign_in_at = now() WHERE username = $1 AND password_hash = $2
    RETURNING username, role
), started AS (
    INSERT INTO sessions (secret_hash, username, expires_at)
    SELECT $3, username, now() + $4::interval FROM signed_in
)
SELECT role FROM signed_in;

-- name: start_vouched
INSERT INTO sessions (secret_hash, person, expires_at) VALUES ($1, $2, now() + $3::interval);

-- name: find
SELECT username, role, person FROM sessions LEFT JOIN users USING (username)
WHERE secret_hash = $1 AND expires_at > now();

-- name: end
DELETE FROM sessions WHERE secret_hash = $1;

-- name: prune
DELETE FROM sessions
WHERE secret_hash IN (SELECT secret_hash FROM sessions WHERE expires_at < now() LIMIT 1000 FOR UPDATE SKIP LOCKED);
