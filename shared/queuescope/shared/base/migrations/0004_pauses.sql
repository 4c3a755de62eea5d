-- The workers that a pause stopped. A row whose queue is no longer paused is a worker still owed its resume.
CREATE TABLE stopped_consumers (
    queue text COLLATE "C" NOT NULL,
    worker text COLLATE "C" NOT NULL,
    -- The queue as that worker had declared it.
    declaration jsonb NOT NULL,
    stopped_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (queue, worker)
);
ALTER TABLE queue_pauses DROP COLUMN workers;
