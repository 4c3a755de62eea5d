-- One row for each cause of failure. Its id is a key in `runs.causes`. Unknown text is ''.
CREATE TABLE failure_groups (
    id bigint PRIMARY KEY,
    -- Equal to the id once the family's groups have been folded into one.
    family bigint NOT NULL,
    task_name text COLLATE "C" NOT NULL,
    exception_type text COLLATE "C" NOT NULL,
    first_seen_at timestamptz NOT NULL,
    last_seen_at timestamptz NOT NULL,
    -- These four are those of the latest occurrence.
    message text NOT NULL,
    location text NOT NULL,
    queue text COLLATE "C" NOT NULL,
    last_task_id text NOT NULL,
    -- Attempts within the retention.
    failed bigint NOT NULL,
    retried bigint NOT NULL,
    -- Its first failed attempt, or the first since it returned.
    failing_since timestamptz,
    returned_at timestamptz,
    resolved_at timestamptz,
    resolved_by text
) WITH (fillfactor = 70);
CREATE INDEX failure_groups_by_family ON failure_groups (family);

-- Each occurrence is counted in a bucket of each length.
CREATE TABLE failure_counts (
    group_id bigint NOT NULL REFERENCES failure_groups ON DELETE CASCADE,
    starts_at timestamptz NOT NULL,
    span_seconds integer NOT NULL,
    failed integer NOT NULL,
    retried integer NOT NULL,
    PRIMARY KEY (group_id, span_seconds, starts_at)
) WITH (fillfactor = 80);
CREATE INDEX failure_counts_by_time ON failure_counts (span_seconds, starts_at);

CREATE INDEX live_runs_by_cause ON live_runs USING gin (causes) WHERE causes IS NOT NULL;

INSERT INTO alert_rules (name, kind) VALUES ('New failure', 'new_failure') ON CONFLICT DO NOTHING;
