-- name: lock
SELECT pg_advisory_xact_lock(hashtext('queuescope.migrate'));

-- name: exists
SELECT to_regclass('queuescope_migrations') IS NOT NULL;

-- name: create
CREATE TABLE queuescope_migrations (
    version integer PRIMARY KEY,
    applied_at timestamptz NOT NULL DEFAULT now()
);

-- name: list
SELECT version FROM queuescope_migrations;

-- name: record
INSERT INTO queuescope_migrations (version) VALUES ($1);
