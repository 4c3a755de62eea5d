-- name: late
SELECT task_name, coalesce(stated, learned) AS rhythm, queue, sends_seen, last_at, next_at, late_at
FROM task_rhythms WHERE next_at IS NOT NULL AND late AND NOT dismissed ORDER BY late_at DESC LIMIT $1;

-- name: totals
SELECT count(*) AS schedules, count(*) FILTER (WHERE late) AS late, max(last_at) AS last_at
FROM task_rhythms WHERE next_at IS NOT NULL AND NOT dismissed;
