-- name: list
-- Late ones first, and dismissed ones last. Only the page's rows are read whole.
WITH page AS (
    SELECT task_name, dismissed, late FROM task_rhythms
    WHERE next_at IS NOT NULL AND ($1::text IS NULL OR task_name = $1) AND (NOT dismissed OR $2)
    ORDER BY dismissed, late DESC, task_name LIMIT $3 OFFSET $4
)
SELECT task_name, stated, learned, page.dismissed, page.late, excused, recent, queue, sends_seen, last_at,
       succeeded_at, next_at, late_at
FROM page JOIN task_rhythms USING (task_name) ORDER BY page.dismissed, page.late DESC, task_name;

-- name: totals
SELECT count(*) FILTER (WHERE NOT dismissed OR $2) AS total, count(*) FILTER (WHERE late AND NOT dismissed) AS late,
       count(*) FILTER (WHERE dismissed) AS dismissed
FROM task_rhythms WHERE next_at IS NOT NULL AND ($1::text IS NULL OR task_name = $1);

-- name: lock
INSERT INTO task_rhythms AS known (task_name) VALUES ($1)
ON CONFLICT (task_name) DO UPDATE SET task_name = known.task_name
RETURNING stated, learned, lag_seconds, date_part('epoch', last_at) AS last_at;

-- name: state
-- The sampler studies it again at once, and only the sampler calls it late.
UPDATE task_rhythms SET
    stated = $2, stated_at = now(), dismissed = false, next_at = to_timestamp($3), late_at = to_timestamp($4),
    excused = $5, late = false, counted_at = NULL, rests_until = now()
WHERE task_name = $1;

-- name: dismiss
UPDATE task_rhythms SET dismissed = $2 WHERE task_name = $1 AND next_at IS NOT NULL;
