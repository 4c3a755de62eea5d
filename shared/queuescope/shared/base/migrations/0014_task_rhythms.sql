-- A row for each task name. It is a schedule while it has a `next_at`.
CREATE TABLE task_rhythms (
    task_name text COLLATE "C" PRIMARY KEY,
    -- What a user decided.
    stated jsonb,
    stated_at timestamptz,
    dismissed boolean NOT NULL DEFAULT false,
    -- What the sampler saw. `arrivals` are epoch seconds, and outlive the runs.
    learned jsonb,
    arrivals double precision[] NOT NULL DEFAULT '{}',
    recent jsonb NOT NULL DEFAULT '[]',
    queue text,
    sends_seen boolean NOT NULL DEFAULT false,
    last_at timestamptz,
    succeeded_at timestamptz,
    -- How much later than its own time the last arrival was noticed, as when the sender's clock is behind.
    lag_seconds double precision NOT NULL DEFAULT 0,
    next_at timestamptz,
    late_at timestamptz,
    late boolean NOT NULL DEFAULT false,
    -- An earlier turn fell in a gap in events.
    excused boolean NOT NULL DEFAULT false,
    -- The `updated_at` of its counters when it was last studied.
    counted_at timestamptz,
    rests_until timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 70);
CREATE INDEX task_rhythms_scheduled ON task_rhythms (late_at) WHERE next_at IS NOT NULL;
