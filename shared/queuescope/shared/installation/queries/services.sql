-- name: lock
-- Two services that start together would each find themselves alone.
SELECT pg_advisory_xact_lock(hashtext('running_services'));

-- name: report
-- Whether the service $1 has run the longest, among those seen in the last $2 seconds.
WITH forgotten AS (
    DELETE FROM running_services WHERE id <> $1 AND seen_at < now() - make_interval(secs => $2)
), own AS (
    INSERT INTO running_services (id) VALUES ($1) ON CONFLICT (id) DO UPDATE SET seen_at = now()
    RETURNING started_at
)
SELECT NOT EXISTS (
    SELECT FROM running_services AS other, own
    WHERE other.started_at < own.started_at AND other.seen_at >= now() - make_interval(secs => $2)
);

-- name: remove
DELETE FROM running_services WHERE id = $1;

-- name: any
SELECT EXISTS (SELECT FROM running_services WHERE seen_at >= now() - make_interval(secs => $1));
