-- name: by_kind
SELECT kind, sum(runs)::bigint AS runs, coalesce(sum(pg_total_relation_size(to_regclass(name))), 0)::bigint AS bytes
FROM run_segments GROUP BY kind;

-- name: rest
SELECT (SELECT count(*) FROM live_runs) AS live_runs, pg_total_relation_size('live_runs') AS live_bytes,
       pg_database_size(current_database()) AS database_bytes, (SELECT min(first_seen_at) FROM stored_runs) AS oldest_at;

-- name: per_day
-- Over the last day, or since events were first stored if that is later. Ten minutes are too few to go by.
SELECT greatest(sum(succeeded), 0) / days AS succeeded, greatest(sum(failed + revoked + rejected), 0) / days AS unsuccessful
FROM installation
CROSS JOIN greatest(date_trunc('hour', now()) - interval '1 day', lower(covered)) AS since
CROSS JOIN LATERAL (SELECT date_part('epoch', now() - since) / 86400 AS days) AS span
LEFT JOIN rollups ON ends_at > since
WHERE lower(covered) < now() - interval '10 minutes'
GROUP BY days;
