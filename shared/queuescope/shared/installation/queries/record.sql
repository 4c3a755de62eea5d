-- name: load
SELECT installation.id, broker_place, broker_server_names, copy_of, copied_at,
       date_part('epoch', now() - broker_seen_at) AS broker_unseen_seconds,
       database_ids AS noted_database_ids, database_started_at AS noted_database_started_at,
       (SELECT oid FROM pg_database WHERE datname = current_database()) || '.' || 'installation'::regclass::oid
           AS database_ids,
       pg_postmaster_start_time() AS database_started_at
FROM installation, attachment;

-- name: exists
SELECT to_regclass('attachment') IS NOT NULL;

-- name: note_broker
UPDATE attachment SET broker_place = $1, broker_server_names = $2, broker_seen_at = now();

-- name: note_database
UPDATE attachment SET database_ids = $1, database_started_at = $2;

-- name: renew_id
UPDATE installation SET id = DEFAULT;

-- name: last_ingest_report
SELECT max(seen_at) FROM ingest_replicas;
