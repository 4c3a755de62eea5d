-- What every worker is told, also one that starts later: to send events, or to limit a task's rate.
CREATE TABLE standing_orders (
    kind text NOT NULL CHECK (kind IN ('events', 'rate_limit')),
    task_name text COLLATE "C" NOT NULL,
    -- NULL once it is lifted. The row stays, for the workers that have yet to hear of that.
    value text,
    -- For each worker that was changed: its own value, and the one that it was given.
    changed jsonb NOT NULL DEFAULT '{}',
    given_by text NOT NULL,
    given_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (kind, task_name)
);
