-- The whole messages that the worker plugin sends, for a retry. They are never served.
CREATE TABLE kept_messages (
    task_id text COLLATE "C" PRIMARY KEY,
    -- Epoch seconds by the worker's clock. The latest message of a run wins.
    sent_at double precision NOT NULL,
    stored_at timestamptz NOT NULL DEFAULT now(),
    retries integer NOT NULL,
    size_bytes integer NOT NULL,
    may_be_in_chord boolean NOT NULL,
    -- Until its run is seen to have ended. The sampler looks at only these every few seconds.
    is_open boolean NOT NULL DEFAULT true,
    queue text COLLATE "C",
    -- Zstandard-compressed JSON, in kombu's envelope for Redis. NULL if it was too large to send.
    message bytea
);
ALTER TABLE kept_messages ALTER message SET STORAGE EXTERNAL;
CREATE INDEX kept_messages_open ON kept_messages (task_id) WHERE is_open;

-- The latest `update_state` of runs on workers with the plugin.
CREATE TABLE run_states (
    task_id text COLLATE "C" PRIMARY KEY,
    -- By the worker's clock, like the run's own times.
    reported_at timestamptz NOT NULL,
    stored_at timestamptz NOT NULL DEFAULT now(),
    state text NOT NULL,
    meta text,
    current double precision,
    total double precision
) WITH (fillfactor = 70);

-- Runs that a worker with the plugin received as members of a group.
CREATE TABLE run_groups (
    task_id text COLLATE "C" PRIMARY KEY,
    group_id text COLLATE "C" NOT NULL,
    -- The id of the chord's callback.
    chord_id text COLLATE "C",
    seen_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX run_groups_by_group ON run_groups (group_id);
CREATE INDEX run_groups_by_chord ON run_groups (chord_id) WHERE chord_id IS NOT NULL;
CREATE INDEX run_groups_by_time ON run_groups (seen_at);

-- A retry only adds to queues, so it holds none.
DROP INDEX operations_holding_a_queue;
CREATE UNIQUE INDEX operations_holding_a_queue ON operations (queue) WHERE phase = 'broker' AND kind <> 'retry';
ALTER TABLE operations
    -- A retry's options, and its counts so far.
    ADD retry jsonb,
    ADD stopped_by text;

-- The runs that a retry is to go through. While it runs, no other retry takes them.
CREATE TABLE retry_targets (
    operation_id text NOT NULL REFERENCES operations ON DELETE CASCADE,
    position bigint NOT NULL,
    task_id text COLLATE "C" NOT NULL,
    PRIMARY KEY (operation_id, position)
);

-- The latest batch of a retry. Its runs are recorded as sent, and the broker's receipt says whether they were.
CREATE TABLE retry_batches (
    operation_id text PRIMARY KEY REFERENCES operations ON DELETE CASCADE,
    number integer NOT NULL,
    -- Zstandard-compressed JSON: a list of queues, each with its message.
    messages bytea NOT NULL
);
ALTER TABLE retry_batches ALTER messages SET STORAGE EXTERNAL;
