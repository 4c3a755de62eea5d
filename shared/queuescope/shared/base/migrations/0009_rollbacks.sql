ALTER TABLE operations
    -- Single messages, where several may share a task id.
    ADD message_ids text[],
    -- The broker was found without writes that it had confirmed.
    ADD rolled_back boolean NOT NULL DEFAULT false,
    -- Messages that left the queue and vanished before they were recorded.
    ADD lost bigint NOT NULL DEFAULT 0,
    -- The part of an undo's `affected` that was on the broker already, or had run.
    ADD skipped bigint NOT NULL DEFAULT 0;

ALTER TABLE operation_chunks
    -- On Redis, a MessagePack list with the key of the message that stayed ahead of each, or 0 for none.
    ADD anchors bytea,
    -- On Redis the trash outlasts an undo. This many messages from the chunk's start are back, by this undo.
    ADD restored integer NOT NULL DEFAULT 0,
    ADD restored_by text;
