-- name: count_queued
SELECT queue, count(*) AS runs FROM runs WHERE status = 'queued' GROUP BY queue;

-- name: list_sightings
SELECT name, source FROM queue_sightings
UNION ALL
SELECT queue, 'paused' FROM queue_pauses;
