-- name: runs
-- A message of an earlier attempt may have other arguments. A retry on request counts from 0 again.
SELECT runs.task_id, task_name, status, runs.queue, args, kwargs, root_id, parent_id, history,
       cancel_requested_at IS NOT NULL AS is_cancelled, kept.queue AS kept_queue, kept.size_bytes,
       kept.message IS NOT NULL AS is_kept,
       coalesce(kept.may_be_in_chord, member.chord_id IS NOT NULL) AS may_be_in_chord
FROM runs
LEFT JOIN LATERAL (
    SELECT * FROM kept_messages WHERE task_id = runs.task_id AND retries >= runs.retries OFFSET 0
) AS kept ON true
LEFT JOIN LATERAL (SELECT chord_id FROM run_groups WHERE task_id = runs.task_id OFFSET 0) AS member ON true
WHERE runs.task_id = ANY($1::text[]);
