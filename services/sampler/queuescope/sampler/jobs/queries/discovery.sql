-- name: forget
-- $1 have vanished, and $2 are no longer named by the broker, as of $3. What a configuration names stays.
DELETE FROM queue_sightings
WHERE seen_at < $3::timestamptz - interval '2 seconds'
  AND (name = ANY($1::text[]) AND source IN ('runs', 'workers', 'broker') OR name = ANY($2::text[]) AND source = 'broker');
