-- name: hold
INSERT INTO leases (name, holder, expires_at) VALUES ('sampler', $1, now() + make_interval(secs => $2))
ON CONFLICT (name) DO UPDATE SET holder = excluded.holder, expires_at = excluded.expires_at
WHERE leases.holder = excluded.holder OR leases.expires_at < now();

-- name: release
DELETE FROM leases WHERE name = 'sampler' AND holder = $1;
