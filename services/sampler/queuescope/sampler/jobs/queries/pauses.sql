-- name: list_arrivals
-- Workers that came online moments ago. A worker's own times are compared only with each other.
SELECT name, online_at FROM workers
WHERE heard_at > now() - interval '5 seconds' AND alive_at < online_at + interval '30 seconds'
  AND coalesce(offline_at < online_at, true);
