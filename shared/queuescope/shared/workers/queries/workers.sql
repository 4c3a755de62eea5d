-- name: list
-- A worker can still answer one poll just after its goodbye, hence the margin.
SELECT name, version, heard_at, replied_at, online_at, offline_at, report,
       coalesce(date_part('epoch', greatest(alive_at, offline_at) - heard_at), 0) AS clock_offset_seconds,
       ARRAY(SELECT queue FROM stopped_consumers WHERE worker = name) AS paused_queues,
       coalesce(offline_at >= coalesce(alive_at, offline_at)
                AND coalesce(replied_at < heard_at + interval '3 seconds', true), false) AS said_goodbye
FROM workers
WHERE greatest(heard_at, replied_at) > now() - make_interval(secs => $1)
ORDER BY name;
