CREATE TABLE installation (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    -- Names the event queue and stream, so that two installations never take each other's events.
    id text NOT NULL DEFAULT left(replace(gen_random_uuid()::text, '-', ''), 12),
    -- The times whose events are known to be stored. Its holes are the gaps.
    covered tstzmultirange NOT NULL DEFAULT '{}',
    malformed_events bigint NOT NULL DEFAULT 0
);
INSERT INTO installation DEFAULT VALUES;

CREATE TABLE runs (
    first_seen_at timestamptz NOT NULL,
    last_event_at timestamptz NOT NULL,
    -- The columns that lists filter on come early, where a scan reaches them soonest.
    search_text text COLLATE "C" NOT NULL,
    task_id text COLLATE "C" PRIMARY KEY,
    status text COLLATE "C" NOT NULL,
    task_name text COLLATE "C",
    queue text COLLATE "C",
    worker text COLLATE "C",
    retries integer NOT NULL DEFAULT 0,
    eta timestamptz,
    sent_at timestamptz,
    received_at timestamptz,
    started_at timestamptz,
    finished_at timestamptz,
    runtime_seconds double precision,
    wait_seconds double precision,
    buffer_wait_seconds double precision,
    -- Epoch seconds of the event or the move that named the queue; the latest wins.
    queue_named_at double precision,
    -- Set when Queuescope, not an event, chose the status. A final or a later event clears it.
    marked_at timestamptz,
    cancel_requested_at timestamptz,
    root_id text,
    parent_id text,
    args text,
    kwargs text,
    result text,
    exception text,
    traceback text,
    -- The run's events without their text, as a MessagePack list of steps.
    history bytea NOT NULL DEFAULT '\x90'
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX runs_by_time ON runs (first_seen_at);
-- Most runs succeed, so runs_by_time finds those quickly enough. The columns after the time let a second
-- filter be tested in the index, which matters when the two together match nothing.
CREATE INDEX runs_by_status ON runs (status, first_seen_at, queue, task_name) WHERE status <> 'succeeded';
CREATE INDEX runs_by_name ON runs (task_name, first_seen_at, queue);
CREATE INDEX runs_by_queue ON runs (queue, first_seen_at) WHERE queue IS NOT NULL;
CREATE INDEX runs_by_worker ON runs (worker, first_seen_at, queue) WHERE worker IS NOT NULL;
CREATE INDEX runs_by_start ON runs (coalesce(queue, ''), started_at) WHERE started_at IS NOT NULL;

-- The columns that ingest writes. An array of these costs the driver far less than an array for each.
CREATE TYPE merged_run AS (
    task_id text, first_seen_at timestamptz, last_event_at timestamptz, search_text text, task_name text,
    queue text, queue_named_at double precision, status text, marked_at timestamptz, worker text,
    retries integer, eta timestamptz, sent_at timestamptz, received_at timestamptz, started_at timestamptz,
    finished_at timestamptz, runtime_seconds double precision, wait_seconds double precision,
    buffer_wait_seconds double precision, root_id text, parent_id text, args text, kwargs text, result text,
    exception text, traceback text, history bytea
);

-- How each ingest batch changed its runs, until the sampler adds that to the rollups and counters.
CREATE TABLE tallies (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    body bytea NOT NULL
);
ALTER TABLE tallies ALTER body SET STORAGE EXTERNAL;

-- In rollups and counters an unknown queue or task name is ''.
CREATE TABLE rollups (
    ends_at timestamptz NOT NULL,
    span_seconds integer NOT NULL,
    queue text COLLATE "C" NOT NULL,
    task_name text COLLATE "C" NOT NULL,
    sent integer NOT NULL,
    started integer NOT NULL,
    succeeded integer NOT NULL,
    failed integer NOT NULL,
    revoked integer NOT NULL,
    rejected integer NOT NULL,
    wait bytea NOT NULL,
    broker_wait bytea NOT NULL,
    buffer_wait bytea NOT NULL,
    runtime bytea NOT NULL,
    PRIMARY KEY (ends_at, span_seconds, queue, task_name)
);
ALTER TABLE rollups
    ALTER wait SET STORAGE EXTERNAL, ALTER broker_wait SET STORAGE EXTERNAL,
    ALTER buffer_wait SET STORAGE EXTERNAL, ALTER runtime SET STORAGE EXTERNAL;

CREATE TABLE counters (
    queue text COLLATE "C" NOT NULL,
    task_name text COLLATE "C" NOT NULL,
    -- A total falls when a late event moves a run to its true labels. What is exported never falls.
    totals jsonb NOT NULL,
    exported jsonb NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (queue, task_name)
);

CREATE TABLE workers (
    name text COLLATE "C" PRIMARY KEY,
    -- By our clock: the last heartbeat, and the last reply to a poll.
    heard_at timestamptz,
    replied_at timestamptz,
    -- By the worker's clock, so they are compared only with each other.
    online_at timestamptz,
    alive_at timestamptz,
    offline_at timestamptz,
    version text,
    report jsonb
);

CREATE TABLE queue_sightings (
    name text COLLATE "C" NOT NULL,
    source text NOT NULL,
    seen_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (name, source)
);

CREATE TABLE queue_pauses (
    queue text COLLATE "C" PRIMARY KEY,
    workers text[] NOT NULL DEFAULT '{}',
    paused_by text NOT NULL,
    paused_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE queue_samples (
    sampled_at timestamptz NOT NULL,
    depth bigint NOT NULL,
    queue text COLLATE "C" NOT NULL,
    PRIMARY KEY (queue, sampled_at) INCLUDE (depth)
);
CREATE INDEX queue_samples_by_time ON queue_samples (sampled_at);

CREATE TABLE broker_samples (
    sampled_at timestamptz PRIMARY KEY,
    reachable boolean NOT NULL,
    latency_ms double precision,
    memory_used_bytes bigint,
    memory_limit_bytes bigint,
    clients_connected integer
);

-- Costly figures that the sampler works out once for every reader.
CREATE TABLE snapshots (
    name text PRIMARY KEY,
    taken_at timestamptz NOT NULL,
    body bytea NOT NULL
);

CREATE TABLE leases (
    name text PRIMARY KEY,
    holder text NOT NULL,
    expires_at timestamptz NOT NULL
);

CREATE TABLE ingest_replicas (
    id text PRIMARY KEY,
    started_at timestamptz NOT NULL DEFAULT now(),
    seen_at timestamptz NOT NULL,
    role text NOT NULL,
    subscribed boolean NOT NULL,
    events_written bigint NOT NULL,
    buffered_events bigint,
    lag_seconds double precision,
    error text
);

-- What ingest saw go wrong. A gap takes its reason from the notes that fall in it.
CREATE TABLE gap_notes (
    noted_at timestamptz NOT NULL,
    reason text NOT NULL,
    PRIMARY KEY (noted_at, reason)
);
