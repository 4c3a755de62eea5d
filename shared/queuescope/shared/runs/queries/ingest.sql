-- name: replicas
SELECT * FROM ingest_replicas WHERE seen_at > now() - make_interval(secs => $1) ORDER BY started_at;

-- name: totals
SELECT malformed_events, upper(covered) AS stored_until FROM installation;

-- name: gaps
-- Replicas finish their batches out of order, so a very recent hole is only a batch still being written.
SELECT lower(hole) AS start, upper(hole) AS "end",
       coalesce(note.reason, 'No ingest replica was listening.') AS reason
FROM installation, unnest(multirange(range_merge(covered)) - covered) AS hole
LEFT JOIN LATERAL (
    SELECT reason FROM gap_notes
    WHERE noted_at BETWEEN lower(hole) AND upper(hole) + interval '1 second' ORDER BY noted_at LIMIT 1
) AS note ON true
WHERE ($1::timestamptz IS NULL OR upper(hole) > $1)
  AND (note.reason IS NOT NULL OR upper(hole) < now() - interval '2 seconds')
ORDER BY 1 DESC
LIMIT 200;
