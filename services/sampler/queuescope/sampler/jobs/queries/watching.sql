-- name: last_arrival
SELECT max(online_at) FROM workers;

-- name: store_reports
INSERT INTO workers (name, replied_at, report)
SELECT name, $3, report::jsonb FROM unnest($1::text[], $2::text[]) AS reply (name, report)
ON CONFLICT (name) DO UPDATE SET replied_at = excluded.replied_at, report = excluded.report;

-- name: note_sightings
-- Sightings expire after days, so there is no need to rewrite them at each poll.
INSERT INTO queue_sightings (name, source)
SELECT * FROM unnest($1::text[], $2::text[]) AS seen (name, source)
WHERE NOT EXISTS (
    SELECT FROM queue_sightings AS known
    WHERE known.name = seen.name AND known.source = seen.source AND seen_at > now() - interval '10 minutes'
)
ON CONFLICT (name, source) DO UPDATE SET seen_at = now();
