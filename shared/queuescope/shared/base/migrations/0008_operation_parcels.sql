-- The API knows the kinds of operation, so a new one needs no migration.
ALTER TABLE operations
    DROP CONSTRAINT operations_kind_check,
    -- How far it has got with its parcels, in the broker adapter's own terms.
    ADD shelf_progress bytea,
    -- The broker restarted or refused a part of a batch, so some messages may exist twice.
    ADD may_repeat boolean NOT NULL DEFAULT false,
    -- What a census counted: [task name, messages, bytes, cancelled] for each name.
    ADD census jsonb;

-- What an operation has taken off a RabbitMQ queue. Until it is sent back, this is the only copy.
CREATE TABLE operation_parcels (
    operation_id text NOT NULL REFERENCES operations ON DELETE CASCADE,
    number integer NOT NULL,
    -- As in operation_chunks. NULL once they are dealt with.
    messages bytea,
    -- What outlasts them: where removed messages stood, or what a census found.
    note bytea,
    PRIMARY KEY (operation_id, number)
);
ALTER TABLE operation_parcels ALTER messages SET STORAGE EXTERNAL;
