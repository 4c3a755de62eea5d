ALTER TABLE alert_rules
    ADD open_after_seconds double precision NOT NULL DEFAULT 60,
    ADD resolve_after_seconds double precision NOT NULL DEFAULT 120,
    ADD silenced_until timestamptz,
    -- For each pending or open subject that is clear for now: since when, in epoch seconds.
    ADD clearing jsonb NOT NULL DEFAULT '{}',
    ADD inapplicable_reason text;

-- The trouble itself. Its incident opens and resolves a while later.
ALTER TABLE alert_incidents ADD began_at timestamptz, ADD ended_at timestamptz;
UPDATE alert_incidents SET began_at = opened_at, ended_at = resolved_at;
ALTER TABLE alert_incidents ALTER began_at SET NOT NULL, ALTER began_at SET DEFAULT now();

-- From the receiver's Retry-After.
ALTER TABLE alert_channels ADD quiet_until timestamptz;

ALTER TABLE alert_deliveries
    ADD deleted_channel_name text,
    ALTER channel_id DROP NOT NULL,
    DROP CONSTRAINT alert_deliveries_channel_id_fkey,
    ADD FOREIGN KEY (channel_id) REFERENCES alert_channels ON DELETE SET NULL,
    DROP CONSTRAINT alert_deliveries_status_check,
    ADD CHECK (status IN ('pending', 'delivered', 'failed', 'cancelled'));
