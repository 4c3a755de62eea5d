-- name: installation
SELECT id, date_part('epoch', upper(covered)) AS stored_until FROM installation;

-- name: note_workers
INSERT INTO workers (name, heard_at, online_at, alive_at, offline_at, version)
SELECT name, to_timestamp(heard), to_timestamp(nullif(online, 0)), to_timestamp(nullif(alive, 0)),
       to_timestamp(nullif(offline, 0)), nullif(version, '')
FROM unnest($1::text[], $2::float8[], $3::float8[], $4::float8[], $5::float8[], $6::text[])
    AS heard (name, heard, online, alive, offline, version)
ON CONFLICT (name) DO UPDATE SET
    heard_at = greatest(workers.heard_at, excluded.heard_at),
    online_at = greatest(workers.online_at, excluded.online_at),
    alive_at = greatest(workers.alive_at, excluded.alive_at),
    offline_at = greatest(workers.offline_at, excluded.offline_at),
    version = coalesce(excluded.version, workers.version);

-- name: cover
UPDATE installation SET
    malformed_events = malformed_events + $1,
    covered = covered + (
        SELECT coalesce(range_agg(tstzrange(to_timestamp(since), to_timestamp(until))), '{}')
        FROM unnest($2::float8[], $3::float8[]) AS span (since, until) WHERE since < until
    );

-- name: note_gaps
INSERT INTO gap_notes (noted_at, reason)
SELECT to_timestamp(noted), reason FROM unnest($1::float8[], $2::text[]) AS note (noted, reason)
ON CONFLICT DO NOTHING;

-- name: report_replica
INSERT INTO ingest_replicas (id, seen_at, role, subscribed, events_written, buffered_events, lag_seconds, error)
VALUES ($1, now(), $2, $3, $4, $5, $6, $7)
ON CONFLICT (id) DO UPDATE SET
    seen_at = now(), role = $2, subscribed = $3, events_written = $4, buffered_events = $5, lag_seconds = $6,
    error = $7;

-- name: remove_replica
DELETE FROM ingest_replicas WHERE id = $1;

-- name: consumed_queues
SELECT name, jsonb_path_query_array(report, '$.queues[*].name') AS queues,
       coalesce(report #> '{config,routes}', '[]') AS routes
FROM workers WHERE replied_at > now() - interval '1 hour' AND jsonb_typeof(report -> 'queues') = 'array';

-- name: note_groups
INSERT INTO run_groups (task_id, group_id, chord_id) SELECT * FROM unnest($1::text[], $2::text[], $3::text[])
ON CONFLICT DO NOTHING;
