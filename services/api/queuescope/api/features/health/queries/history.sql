-- name: broker
-- Each bucket shows its worst sample.
SELECT date_bin(make_interval(secs => $2), sampled_at, $1) AS at, bool_and(reachable) AS reachable,
       max(latency_ms) AS latency_ms, max(memory_used_bytes) AS memory_used_bytes,
       max(memory_limit_bytes) AS memory_limit_bytes, max(clients_connected) AS clients_connected
FROM broker_samples WHERE sampled_at >= $1 AND sampled_at <= now()
GROUP BY 1 ORDER BY 1;
