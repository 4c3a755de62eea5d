-- The rollups again, at every grain at once, so that a reader takes few rows whatever its range.
-- A row sums one task name in one queue, a whole queue, or all; the names that it sums over are ''.
CREATE TABLE trends (
    ends_at timestamptz NOT NULL,
    sent bigint NOT NULL,
    started bigint NOT NULL,
    succeeded bigint NOT NULL,
    failed bigint NOT NULL,
    revoked bigint NOT NULL,
    rejected bigint NOT NULL,
    retried bigint NOT NULL,
    span_seconds integer NOT NULL,
    scope text COLLATE "C" NOT NULL CHECK (scope IN ('task', 'queue', 'all')),
    queue text COLLATE "C" NOT NULL,
    task_name text COLLATE "C" NOT NULL,
    wait bytea NOT NULL,
    broker_wait bytea NOT NULL,
    buffer_wait bytea NOT NULL,
    runtime bytea NOT NULL,
    PRIMARY KEY (span_seconds, scope, ends_at, task_name, queue)
);
ALTER TABLE trends
    ALTER wait SET STORAGE EXTERNAL, ALTER broker_wait SET STORAGE EXTERNAL,
    ALTER buffer_wait SET STORAGE EXTERNAL, ALTER runtime SET STORAGE EXTERNAL;

-- Before whole_since, a grain was pruned, or the history came in longer spans.
CREATE TABLE trend_grains (
    span_seconds integer PRIMARY KEY,
    whole_since timestamptz NOT NULL DEFAULT 'epoch'
);
INSERT INTO trend_grains VALUES (60), (300), (3600), (14400), (86400), (345600);

-- Readers add the rollups that are not yet in the trends.
ALTER TABLE rollups ADD is_in_trends boolean NOT NULL DEFAULT false;
CREATE INDEX rollups_not_in_trends ON rollups (span_seconds, ends_at) WHERE NOT is_in_trends;

CREATE TABLE marks (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    kind text NOT NULL CHECK (kind IN ('posted', 'workers')),
    at timestamptz NOT NULL,
    until timestamptz NOT NULL,
    label text,
    created_by text,
    -- The workers that started then, and those whose earlier process ended.
    started text[] NOT NULL DEFAULT '{}',
    stopped text[] NOT NULL DEFAULT '{}'
);
CREATE INDEX marks_at ON marks (at);

-- Each worker's latest start that has been marked.
CREATE TABLE worker_starts (
    name text COLLATE "C" PRIMARY KEY,
    started_at timestamptz NOT NULL,
    pid bigint
);
