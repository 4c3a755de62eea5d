-- Which broker and which database this installation belongs to. One row.
CREATE TABLE attachment (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    -- NULL until a broker has answered.
    broker_place jsonb,
    broker_server_names text[] NOT NULL DEFAULT '{}',
    broker_seen_at timestamptz,
    -- The object ids of this database and of a table in it. Restoring a dump changes them.
    database_ids text,
    -- When the PostgreSQL server started. A restart, a failover and a copy of its files all change it.
    database_started_at timestamptz,
    -- The installation that this one is a copy of, until someone says that it replaces that one.
    copy_of text,
    copied_at timestamptz
);
-- Earlier data does not name its broker, but shows when it last heard from it.
INSERT INTO attachment (broker_seen_at) SELECT upper(covered) FROM installation;

-- The rows that a copy must not act on, kept in case it turns out to be the real restore.
CREATE TABLE set_aside (
    source text NOT NULL,
    body jsonb NOT NULL
);

-- The services that run now. The longest running keeps the installation's presence on the broker.
CREATE TABLE running_services (
    id text PRIMARY KEY,
    started_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    seen_at timestamptz NOT NULL DEFAULT now()
);
