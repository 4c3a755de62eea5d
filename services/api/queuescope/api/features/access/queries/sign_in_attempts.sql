-- name: count
INSERT INTO sign_in_attempts AS old (bucket_hash, attempts, expires_at)
VALUES ($1, 1, now() + interval '1 minute')
ON CONFLICT (bucket_hash) DO UPDATE
SET attempts   = CASE WHEN old.expires_at > now() THEN old.attempts + 1 ELSE 1 END,
    expires_at = CASE WHEN old.expires_at > now() THEN old.expires_at ELSE excluded.expires_at END
RETURNING attempts, ceil(extract(epoch FROM expires_at - now()))::integer AS wait_seconds;

-- name: uncount
UPDATE sign_in_attempts SET attempts = attempts - 1 WHERE bucket_hash = $1 AND attempts > 0;

-- name: prune
-- Skipping locked rows avoids a deadlock with a guess that is being counted.
DELETE FROM sign_in_attempts
WHERE bucket_hash IN (
    SELECT bucket_hash FROM sign_in_attempts WHERE expires_at < now() LIMIT 1000 FOR UPDATE SKIP LOCKED
);
