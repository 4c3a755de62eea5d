-- name: progress
-- The segment's count starts at 0, and falls with each run that leaves it.
SELECT -runs AS done, greatest(reltuples::bigint, -runs) AS about
FROM run_segments JOIN pg_class ON oid = to_regclass(name) WHERE kind = 'unconverted';

-- name: is_pending
SELECT EXISTS (SELECT FROM run_segments WHERE kind = 'unconverted');

-- name: open_segments
SELECT open_run_segment(wanted, true) FROM unnest('{succeeded,unsuccessful}'::text[]) AS wanted
WHERE NOT EXISTS (SELECT FROM run_segments WHERE kind = wanted AND is_converted AND sealed_at IS NULL)
  AND EXISTS (SELECT FROM run_segments WHERE kind = 'unconverted');

-- name: take
DELETE FROM unconverted_runs WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM unconverted_runs WHERE first_seen_at >= $1 ORDER BY first_seen_at LIMIT $2
))
RETURNING {columns};

-- name: count
UPDATE run_segments SET runs = runs - $1 WHERE kind = 'unconverted';

-- name: seal
UPDATE run_segments SET sealed_at = now() WHERE is_converted AND sealed_at IS NULL;
