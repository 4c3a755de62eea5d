CREATE TABLE alert_rules (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL,
    kind text NOT NULL,
    queue_pattern text NOT NULL DEFAULT '*',
    -- A parameter that is left out has its default.
    parameters jsonb NOT NULL DEFAULT '{}',
    enabled boolean NOT NULL DEFAULT true,
    updated_at timestamptz NOT NULL DEFAULT now(),
    -- The rest is the outcome of the last check.
    checked_at timestamptz,
    unchecked_reason text,
    -- For each subject whose trouble has not yet lasted long enough: since when, in epoch seconds.
    pending jsonb NOT NULL DEFAULT '{}'
);
CREATE UNIQUE INDEX alert_rules_by_name ON alert_rules (lower(name));

INSERT INTO alert_rules (name, kind) VALUES
    ('Deep backlog', 'queue_backlog'),
    ('Long wait', 'queue_wait'),
    ('Growing queue', 'queue_growing'),
    ('Broker unreachable', 'broker_unreachable'),
    ('Broker memory', 'broker_memory'),
    ('Failing tasks', 'failure_rate'),
    ('Doctor finding', 'doctor'),
    ('Ingest stalled', 'ingest_stalled');

CREATE TABLE alert_channels (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL,
    kind text NOT NULL,
    -- Holds the secrets.
    target jsonb NOT NULL,
    last_attempt_at timestamptz,
    last_error text
);
CREATE UNIQUE INDEX alert_channels_by_name ON alert_channels (lower(name));

CREATE TABLE alert_rule_channels (
    rule_id bigint NOT NULL REFERENCES alert_rules ON DELETE CASCADE,
    channel_id bigint NOT NULL REFERENCES alert_channels ON DELETE CASCADE,
    PRIMARY KEY (rule_id, channel_id)
);

CREATE TABLE alert_incidents (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    rule_id bigint REFERENCES alert_rules ON DELETE SET NULL,
    rule_name text NOT NULL,
    kind text NOT NULL,
    -- Tells a rule's incidents apart: a queue, a finding, or ''.
    subject text COLLATE "C" NOT NULL,
    queue text COLLATE "C",
    summary text NOT NULL,
    latest text NOT NULL,
    could_not_check boolean NOT NULL DEFAULT false,
    opened_at timestamptz NOT NULL DEFAULT now(),
    resolved_at timestamptz
);
CREATE UNIQUE INDEX alert_incidents_open ON alert_incidents (rule_id, md5(subject)) WHERE resolved_at IS NULL;
CREATE INDEX alert_incidents_by_end ON alert_incidents (resolved_at DESC, id DESC);

-- The outbox. A row commits with the change that it announces.
CREATE TABLE alert_deliveries (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    incident_id bigint NOT NULL REFERENCES alert_incidents ON DELETE CASCADE,
    channel_id bigint NOT NULL REFERENCES alert_channels ON DELETE CASCADE,
    event text NOT NULL CHECK (event IN ('opened', 'resolved')),
    status text NOT NULL DEFAULT 'pending' CHECK (status IN ('pending', 'delivered', 'failed')),
    attempts integer NOT NULL DEFAULT 0,
    next_attempt_at timestamptz NOT NULL DEFAULT now(),
    claimed_until timestamptz,
    delivered_at timestamptz,
    error text,
    UNIQUE (incident_id, channel_id, event)
);
CREATE INDEX alert_deliveries_pending ON alert_deliveries (channel_id, next_attempt_at) WHERE status = 'pending';
