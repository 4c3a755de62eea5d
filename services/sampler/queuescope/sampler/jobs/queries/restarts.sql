-- name: lock
SELECT pg_advisory_xact_lock(hashtext('queuescope.restarts'));

-- name: known
SELECT name, started_at, pid FROM worker_starts WHERE name = ANY($1::text[]);

-- name: note
INSERT INTO worker_starts VALUES ($1, $2, $3)
ON CONFLICT (name) DO UPDATE SET started_at = excluded.started_at, pid = excluded.pid;

-- name: join
UPDATE marks SET
    at = least(at, $1), until = greatest(until, $1),
    started = array_remove(started, $2) || $2::text, stopped = array_remove(stopped, $2) || $3::text[]
WHERE id = (
    SELECT id FROM marks
    WHERE kind = 'workers' AND at BETWEEN $1::timestamptz - $5::interval AND $1 + $4::interval AND until >= $1 - $4
    ORDER BY at DESC LIMIT 1
)
RETURNING id;

-- name: open
INSERT INTO marks (kind, at, until, started, stopped) VALUES ('workers', $1, $1, ARRAY[$2::text], $3);

-- name: add_stopped
-- A worker that came and went within a mark made room for nobody.
UPDATE marks SET stopped = stopped || names
FROM (
    SELECT id, array_agg(name) AS names
    FROM marks JOIN unnest($1::text[], $2::timestamptz[]) AS gone (name, last_at)
      ON last_at BETWEEN at - $3::interval AND until + $3 AND name <> ALL(started || stopped)
    WHERE kind = 'workers' AND at > now() - interval '1 day' AND until > now() - 3 * $3
    GROUP BY id
) AS found
WHERE marks.id = found.id;
