-- Each deletes at most $2 rows that are more than $1 seconds old.

-- name: queue_samples
DELETE FROM queue_samples WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM queue_samples WHERE sampled_at < now() - make_interval(secs => $1) LIMIT $2
));

-- name: broker_samples
DELETE FROM broker_samples WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM broker_samples WHERE sampled_at < now() - make_interval(secs => $1) LIMIT $2
));

-- name: rollups
DELETE FROM rollups WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM rollups WHERE ends_at < now() - make_interval(secs => $1) LIMIT $2
));

-- name: marks
DELETE FROM marks WHERE id = ANY(ARRAY(
    SELECT id FROM marks WHERE until < now() - make_interval(secs => $1) LIMIT $2
));

-- name: worker_starts
DELETE FROM worker_starts WHERE name = ANY(ARRAY(
    SELECT name FROM worker_starts
    WHERE started_at < now() - make_interval(secs => $1) AND name NOT IN (SELECT name FROM workers) LIMIT $2
));

-- name: counters
DELETE FROM counters WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM counters WHERE updated_at < now() - make_interval(secs => $1) LIMIT $2
));

-- name: surplus_counters
-- Task names that are made up on the fly would swell every scrape. This one keeps the $1 latest, whatever their age.
DELETE FROM counters WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM (SELECT ctid, updated_at FROM counters ORDER BY updated_at DESC OFFSET $1) AS surplus
    WHERE updated_at < now() - make_interval(secs => $2) LIMIT $3
));

-- name: alert_incidents
DELETE FROM alert_incidents WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM alert_incidents WHERE resolved_at < now() - make_interval(secs => $1) LIMIT $2
));

-- name: gap_notes
DELETE FROM gap_notes WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM gap_notes WHERE noted_at < now() - make_interval(secs => $1) LIMIT $2
));

-- name: queue_sightings
DELETE FROM queue_sightings WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM queue_sightings WHERE seen_at < now() - make_interval(secs => $1) LIMIT $2
));

-- name: workers
DELETE FROM workers WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM workers WHERE greatest(heard_at, replied_at) < now() - make_interval(secs => $1) LIMIT $2
));

-- name: ingest_replicas
DELETE FROM ingest_replicas WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM ingest_replicas WHERE seen_at < now() - make_interval(secs => $1) LIMIT $2
));

-- name: coverage
UPDATE installation SET covered = covered * tstzmultirange(tstzrange(now() - make_interval(secs => $1), NULL));

-- name: trash
-- An undo that began in time may finish.
DELETE FROM operation_chunks WHERE ctid = ANY(ARRAY(
    SELECT operation_chunks.ctid FROM operations JOIN operation_chunks ON operation_id = id
    WHERE finished_at < now() - make_interval(secs => $1)
      AND NOT EXISTS (SELECT FROM operations AS undo WHERE undo.undo_of = operations.id AND undo.state = 'running')
    LIMIT $2
));

-- name: operations
DELETE FROM operations WHERE id = ANY(ARRAY(
    SELECT id FROM operations
    WHERE finished_at < now() - make_interval(secs => $1)
      AND NOT EXISTS (SELECT FROM operation_chunks WHERE operation_id = id)
    LIMIT $2
));

-- name: cancels
DELETE FROM cancels WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM cancels
    WHERE requested_at < now() - make_interval(secs => $1)
      AND NOT EXISTS (SELECT FROM runs WHERE runs.task_id = cancels.task_id AND finished_at IS NULL)
    LIMIT $2
));

-- name: kept_messages
-- An open one may have come before its run's first event.
DELETE FROM kept_messages WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM kept_messages AS kept
    WHERE coalesce(
        (SELECT status = 'succeeded' FROM runs WHERE runs.task_id = kept.task_id LIMIT 1),
        NOT is_open OR stored_at < now() - make_interval(secs => $1)
    )
    LIMIT $2 FOR UPDATE SKIP LOCKED
));

-- name: run_states
-- A run that did not succeed keeps its last progress, which shows how far it got.
DELETE FROM run_states WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM run_states AS states
    WHERE coalesce(
        (SELECT status = 'succeeded' FROM runs WHERE runs.task_id = states.task_id LIMIT 1),
        stored_at < now() - make_interval(secs => $1)
    )
    LIMIT $2 FOR UPDATE SKIP LOCKED
));

-- name: run_groups
DELETE FROM run_groups WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM run_groups AS member
    WHERE seen_at < now() - make_interval(secs => $1)
      AND (SELECT true FROM runs WHERE runs.task_id = member.task_id LIMIT 1) IS NULL
    ORDER BY seen_at LIMIT $2
));
