-- The journal of changes to queues. Any API replica can finish one from its row.
CREATE TABLE operations (
    id text PRIMARY KEY DEFAULT gen_random_uuid()::text,
    kind text NOT NULL CHECK (kind IN ('delete', 'move', 'cancel', 'purge', 'undo')),
    -- One message, those that match, the whole queue, or the broker's part of cancelling runs.
    scope text NOT NULL CHECK (scope IN ('message', 'matching', 'queue', 'runs')),
    queue text COLLATE "C" NOT NULL,
    target text,
    task_name text,
    q text,
    task_ids text[],
    permanent boolean NOT NULL,
    -- On Redis, the queue's lists when it began.
    list_keys text[] NOT NULL,
    undo_of text REFERENCES operations ON DELETE SET NULL,
    username text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    finished_at timestamptz,
    state text NOT NULL DEFAULT 'running' CHECK (state IN ('running', 'done', 'failed')),
    phase text DEFAULT 'broker' CHECK (phase IN ('broker', 'runs')),
    -- Rises with each takeover. PostgreSQL and Redis both refuse the writes of an earlier attempt.
    attempt integer NOT NULL DEFAULT 1,
    lease_until timestamptz NOT NULL,
    -- Why it is being retried, and why it stopped for good.
    trouble text,
    error text,
    total bigint NOT NULL,
    scanned bigint NOT NULL DEFAULT 0,
    missed bigint NOT NULL DEFAULT 0,
    affected bigint NOT NULL DEFAULT 0,
    chunks integer NOT NULL DEFAULT 0,
    chunks_marked integer NOT NULL DEFAULT 0,
    runs_changed bigint NOT NULL DEFAULT 0,
    held bigint,
    is_best_guess boolean NOT NULL DEFAULT false
);
CREATE UNIQUE INDEX operations_holding_a_queue ON operations (queue) WHERE phase = 'broker';
CREATE INDEX operations_running ON operations (lease_until) WHERE state = 'running';
CREATE INDEX operations_by_time ON operations (created_at);
CREATE INDEX operations_by_undone ON operations (undo_of) WHERE undo_of IS NOT NULL;

-- What an operation affected, in queue order. With `messages`, a row is also a piece of the trash.
CREATE TABLE operation_chunks (
    operation_id text NOT NULL REFERENCES operations ON DELETE CASCADE,
    number integer NOT NULL,
    first_position bigint NOT NULL,
    size integer NOT NULL,
    list_index integer NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    is_marked boolean NOT NULL DEFAULT false,
    task_ids text[] COLLATE "C" NOT NULL,
    -- NULL for an entry that is no task.
    task_names text[] NOT NULL,
    -- A Zstandard-compressed MessagePack list of whole messages. Never served.
    messages bytea,
    PRIMARY KEY (operation_id, number)
);
ALTER TABLE operation_chunks ALTER task_ids SET STORAGE EXTERNAL, ALTER messages SET STORAGE EXTERNAL;

-- The revokes that are sent again to each worker that comes online.
CREATE TABLE cancels (
    task_id text COLLATE "C" PRIMARY KEY,
    requested_at timestamptz NOT NULL DEFAULT now()
);
