-- Runs move from one table into a family of them. Nothing here reads or rewrites a run, so it is instant:
-- the old table joins the family, and is emptied into the others while the services work.
ALTER TABLE runs RENAME TO unconverted_runs;
DROP TYPE merged_run;

-- Holds no row itself. Read runs through the view `runs`, which fills in what is left out here.
CREATE TABLE stored_runs (
    first_seen_at timestamptz NOT NULL,
    -- NULL also when there is no history and the sending came first.
    sent_at timestamptz,
    received_at timestamptz,
    started_at timestamptz,
    finished_at timestamptz,
    runtime_seconds double precision,
    task_id text COLLATE "C" NOT NULL,
    status text COLLATE "C" NOT NULL,
    task_name text COLLATE "C",
    queue text COLLATE "C",
    worker text COLLATE "C",
    args text,
    kwargs text,
    result text,
    -- The last digits of each number in the run's text, for the index. '?' stands for any.
    numbers text COLLATE "C",
    -- NULL when the run is its own root, and '' when its root is unknown.
    root_id text,
    parent_id text,
    eta timestamptz,
    cancel_requested_at timestamptz,
    -- The rest is NULL for a run that succeeded at its only attempt, since the columns above say it all.
    last_event_at timestamptz,
    retries integer,
    wait_seconds double precision,
    buffer_wait_seconds double precision,
    -- Epoch seconds of the event or the move that named the queue; the latest wins.
    queue_named_at double precision,
    -- Set when Queuescope, not an event, chose the status. A final or a later event clears it.
    marked_at timestamptz,
    reason text,
    exception_type text COLLATE "C",
    exception text,
    traceback text,
    -- The exceptions of the other attempts, one on each line, for searching.
    earlier_exceptions text,
    -- A key for each cause of failure among the attempts.
    causes bigint[],
    -- The run's steps and the other attempts' errors, as MessagePack.
    history bytea
);

-- Unfinished runs, and those that Queuescope marked lately. An event changes no indexed column, and the
-- spare room keeps the new row on its page, so no index is touched.
CREATE TABLE live_runs (PRIMARY KEY (task_id)) INHERITS (stored_runs)
WITH (fillfactor = 45, autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX live_runs_by_time ON live_runs (first_seen_at);
CREATE INDEX live_runs_by_queue ON live_runs (queue, date_bin('1 minute', first_seen_at, '2000-01-01Z'));
CREATE INDEX live_runs_by_name ON live_runs (task_name, date_bin('1 minute', first_seen_at, '2000-01-01Z'));
CREATE INDEX live_runs_by_root ON live_runs (root_id) WHERE root_id IS NOT NULL;

-- No index spans the tables, so writers take turns by locking this row. It names the last two transactions,
-- so a writer can tell whether what it remembers of its own rows still holds.
CREATE TABLE run_writers (latest xid8, previous xid8);
INSERT INTO run_writers DEFAULT VALUES;

-- Finished runs are appended to an open segment, and pruning drops sealed ones whole.
CREATE TABLE run_segments (
    name text COLLATE "C" PRIMARY KEY,
    kind text NOT NULL CHECK (kind IN ('succeeded', 'unsuccessful', 'unconverted')),
    -- Converted runs are older than those that ingest brings, so they fill segments of their own.
    is_converted boolean NOT NULL DEFAULT false,
    opened_at timestamptz NOT NULL DEFAULT now(),
    sealed_at timestamptz,
    runs bigint NOT NULL DEFAULT 0,
    -- Both are worked out soon after the sealing: its latest event, and a Bloom filter of its ids.
    newest_at timestamptz,
    id_filter bytea
);
ALTER TABLE run_segments ALTER id_filter SET STORAGE EXTERNAL;
CREATE UNIQUE INDEX run_segments_open ON run_segments (kind, is_converted) WHERE sealed_at IS NULL;
CREATE SEQUENCE run_segment_numbers;

-- The functions below act with the owner's rights, so that the services' role needs none to change tables.
SELECT set_config('search_path', quote_ident(current_schema()) || ', pg_temp', true);

CREATE FUNCTION require_run_writer() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF NOT has_table_privilege(session_user, 'stored_runs', 'DELETE') THEN
        RAISE insufficient_privilege USING MESSAGE = 'Only a role that may delete runs may manage their tables.';
    END IF;
END $$;

CREATE FUNCTION open_run_segment(of_kind text, for_converted boolean) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    segment text;
    column_name text;
BEGIN
    PERFORM require_run_writer();
    segment := of_kind || '_runs_' || nextval('run_segment_numbers');
    UPDATE run_segments SET sealed_at = now()
    WHERE kind = of_kind AND is_converted = for_converted AND sealed_at IS NULL;
    INSERT INTO run_segments (name, kind, is_converted) VALUES (segment, of_kind, for_converted);
    -- The check lets a query for other statuses skip the table. Runs of one minute share an index entry,
    -- which takes a fifth of the room of an entry for each.
    EXECUTE format($ddl$
        CREATE TABLE %1$I (PRIMARY KEY (task_id), CHECK (status = ANY(%2$L::text[]))) INHERITS (stored_runs);
        CREATE INDEX %1$s_by_time ON %1$I (first_seen_at) WITH (fillfactor = 100);
        CREATE INDEX %1$s_by_name ON %1$I (task_name, date_bin('1 minute', first_seen_at, '2000-01-01Z'), queue);
        CREATE INDEX %1$s_by_queue ON %1$I (queue, date_bin('1 minute', first_seen_at, '2000-01-01Z'));
        CREATE INDEX %1$s_by_worker ON %1$I (worker, date_bin('1 minute', first_seen_at, '2000-01-01Z'));
        CREATE INDEX %1$s_by_span ON %1$I USING brin (started_at, finished_at)
            WITH (pages_per_range = 32, autosummarize = on);
        CREATE INDEX %1$s_by_number ON %1$I USING gin (string_to_array(numbers, ' '))
            WITH (gin_pending_list_limit = 2048);
        CREATE INDEX %1$s_by_root ON %1$I (root_id) WHERE root_id IS NOT NULL;
        CREATE INDEX %1$s_by_cause ON %1$I USING gin (causes) WHERE causes IS NOT NULL;
    $ddl$, segment, CASE of_kind WHEN 'succeeded' THEN '{succeeded}' ELSE '{failed,revoked,rejected,ignored,lost,unknown}' END);
    IF of_kind = 'unsuccessful' THEN
        EXECUTE format($ddl$
            CREATE INDEX %1$s_by_status ON %1$I (status, first_seen_at);
            CREATE INDEX %1$s_by_exception ON %1$I (exception_type, first_seen_at) WHERE exception_type IS NOT NULL;
        $ddl$, segment);
    END IF;
    -- A growing table is analyzed often, and a smaller sample plans as well.
    FOR column_name IN SELECT attname FROM pg_attribute WHERE attrelid = 'stored_runs'::regclass AND attnum > 0 LOOP
        EXECUTE format('ALTER TABLE %I ALTER %I SET STATISTICS 25', segment, column_name);
    END LOOP;
    EXECUTE format($ddl$
        ALTER INDEX %1$s_by_name ALTER 2 SET STATISTICS 25;
        ALTER INDEX %1$s_by_queue ALTER 2 SET STATISTICS 25;
        ALTER INDEX %1$s_by_worker ALTER 2 SET STATISTICS 25;
        ALTER INDEX %1$s_by_number ALTER 1 SET STATISTICS 25;
    $ddl$, segment);
    RETURN segment;
END $$;

CREATE FUNCTION drop_run_segment(segment text) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    dropped bigint;
BEGIN
    PERFORM require_run_writer();
    DELETE FROM run_segments WHERE name = segment AND sealed_at IS NOT NULL RETURNING runs INTO dropped;
    IF FOUND THEN
        EXECUTE format('DROP TABLE %I', segment);
    END IF;
    RETURN coalesce(dropped, 0);
END $$;

-- A vacuum never shrinks an index, so a backlog that is long gone would keep its room.
CREATE FUNCTION compact_live_runs() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
BEGIN
    PERFORM require_run_writer();
    CLUSTER live_runs USING live_runs_by_time;
END $$;

SELECT open_run_segment('succeeded', false), open_run_segment('unsuccessful', false);

DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM unconverted_runs) THEN
        DROP TABLE unconverted_runs;
        RETURN;
    END IF;
    ALTER TABLE unconverted_runs
        DROP search_text, ADD numbers text COLLATE "C" DEFAULT '?', ADD reason text,
        ADD exception_type text COLLATE "C", ADD earlier_exceptions text, ADD causes bigint[],
        SET (autovacuum_enabled = false), INHERIT stored_runs;
    INSERT INTO run_segments (name, kind, sealed_at) VALUES ('unconverted_runs', 'unconverted', now());
END $$;

CREATE VIEW runs AS
SELECT task_id, task_name, status, reason, queue, worker, coalesce(retries, 0) AS retries, eta, first_seen_at,
       CASE WHEN history IS NULL AND first_seen_at < received_at THEN first_seen_at ELSE sent_at END AS sent_at,
       received_at, started_at, finished_at, coalesce(last_event_at, finished_at) AS last_event_at,
       runtime_seconds,
       CASE WHEN history IS NOT NULL THEN wait_seconds
            WHEN sent_at IS NOT NULL OR first_seen_at < received_at
            THEN greatest(date_part('epoch', started_at - greatest(first_seen_at, sent_at, eta)), 0)
       END AS wait_seconds,
       CASE WHEN history IS NOT NULL THEN buffer_wait_seconds
            WHEN sent_at IS NOT NULL OR first_seen_at < received_at
            THEN greatest(date_part('epoch', started_at - greatest(sent_at, eta, received_at)), 0)
       END AS buffer_wait_seconds,
       nullif(coalesce(root_id, task_id COLLATE "default"), '') AS root_id, parent_id, args, kwargs,
       -- Celery ends what it leaves out with three dots, and Queuescope with its own mark.
       coalesce(args ~ '\.\.\.([]''")},]|$)|… \[cut]$', false)
           OR coalesce(kwargs ~ '\.\.\.([]''")},]|$)|… \[cut]$', false) AS args_shortened,
       CASE WHEN status = 'succeeded' THEN result END AS result, exception_type, exception, traceback,
       earlier_exceptions, causes, marked_at, cancel_requested_at, history,
       -- These three are what the indexes hold.
       date_bin('1 minute', first_seen_at, '2000-01-01Z') AS first_seen_minute,
       string_to_array(numbers, ' ') AS number_keys, root_id AS other_root_id
FROM stored_runs;

-- What an event changes of an unfinished run. An array of these costs the driver less than an array for each.
CREATE TYPE run_progress AS (
    task_id text, status text, worker text, sent_at timestamptz, received_at timestamptz, started_at timestamptz,
    eta timestamptz, last_event_at timestamptz, retries integer, wait_seconds double precision,
    buffer_wait_seconds double precision, history bytea
);

ALTER TABLE rollups ADD retried integer NOT NULL DEFAULT 0;
