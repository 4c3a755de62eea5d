-- name: to_study
-- Schedules whose time is up by $2, then the names whose runs have changed since $1. Counters tell that
-- without reading a run.
WITH changed AS (
    SELECT task_name, max(updated_at) AS counted_at FROM counters
    WHERE updated_at > $1 AND task_name <> '' GROUP BY task_name
), chosen AS (
    SELECT task_name, counted_at, 0 AS rank FROM task_rhythms
    WHERE next_at IS NOT NULL AND (late_at <= $2 AND NOT late OR counted_at IS NULL AND rests_until <= now())
    UNION ALL
    SELECT task_name, changed.counted_at, CASE WHEN next_at IS NULL THEN 2 ELSE 1 END
    FROM changed LEFT JOIN task_rhythms AS known USING (task_name)
    WHERE changed.counted_at IS DISTINCT FROM known.counted_at AND coalesce(rests_until <= now(), true)
    UNION ALL
    -- A run that is found lost, or is removed from its queue, ends without an event, and so changes no counter.
    SELECT task_name, counted_at, 3 FROM task_rhythms
    WHERE next_at IS NOT NULL AND rests_until <= now() - interval '30 seconds'
      AND recent @? '$[*].status ? (@ == "queued" || @ == "started" || @ == "retried")'
)
SELECT task_name, max(counted_at) AS counted_at FROM chosen
GROUP BY task_name ORDER BY min(rank), max(counted_at) LIMIT $3;

-- name: known
SELECT task_name, stated, learned, arrivals, recent, queue, sends_seen, lag_seconds, late, excused,
       date_part('epoch', stated_at) AS stated_at, date_part('epoch', last_at) AS last_at,
       date_part('epoch', next_at) AS next_at, date_part('epoch', late_at) AS late_at
FROM task_rhythms WHERE task_name = ANY($1::text[]);

-- name: latest_runs
SELECT wanted.name, run.* FROM unnest($1::text[]) AS wanted (name), LATERAL (
    SELECT date_part('epoch', first_seen_at) AS at, task_id, status, runtime_seconds, queue,
           parent_id IS NOT NULL AS is_child, sent_at IS NOT NULL AS was_sent, finished_at
    FROM runs WHERE task_name = wanted.name COLLATE "C"
    ORDER BY first_seen_minute DESC, first_seen_at DESC LIMIT $2
) AS run;

-- name: store
-- Does nothing if a user has stated the schedule meanwhile; the name is then studied again.
INSERT INTO task_rhythms AS known (
    task_name, learned, arrivals, recent, queue, sends_seen, last_at, succeeded_at, lag_seconds, next_at, late_at,
    late, excused, counted_at, rests_until
)
VALUES (
    $1, $3, $4, $5, $6, $7, to_timestamp($8), $9, $10, to_timestamp($11), to_timestamp($12), $13, $14,
    coalesce($15, now()), now() + make_interval(secs => $16)
)
ON CONFLICT (task_name) DO UPDATE SET
    learned = excluded.learned, arrivals = excluded.arrivals, recent = excluded.recent, queue = excluded.queue,
    sends_seen = excluded.sends_seen, last_at = excluded.last_at, lag_seconds = excluded.lag_seconds,
    succeeded_at = greatest(known.succeeded_at, excluded.succeeded_at), next_at = excluded.next_at,
    late_at = excluded.late_at, late = excluded.late, excused = excluded.excused,
    counted_at = excluded.counted_at, rests_until = excluded.rests_until
WHERE known.stated IS NOT DISTINCT FROM $2::jsonb;

-- name: forget_ended
-- A learned schedule has ended when it is a week and three turns late. One that kept time for under an hour
-- was more likely a paced script: it goes after an hour, unless others fell silent with it.
UPDATE task_rhythms AS ended
SET learned = NULL, arrivals = '{}', next_at = NULL, late_at = NULL, late = false, excused = false
FROM (SELECT max(last_at) AS last_at, count(*) AS schedules FROM task_rhythms WHERE next_at IS NOT NULL) AS everything
WHERE next_at IS NOT NULL AND late AND stated IS NULL AND (
    late_at < now() - greatest(interval '7 days', 3 * (learned->>'period_seconds')::float8 * interval '1 second')
    OR late_at < now() - interval '1 hour' AND ended.last_at < to_timestamp((learned->>'since')::float8 + 3600)
       AND (everything.last_at > ended.late_at OR everything.schedules = 1)
);

-- name: forget_names
-- Task names can be made up on the fly. A name that is no schedule goes once its counters have.
DELETE FROM task_rhythms WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM task_rhythms AS known
    WHERE next_at IS NULL AND NOT dismissed
      AND rests_until < now() - CASE WHEN cardinality(arrivals) > 1 THEN interval '36 days' ELSE interval '8 days' END
      AND NOT EXISTS (SELECT FROM counters WHERE counters.task_name = known.task_name)
    LIMIT 10000
));
