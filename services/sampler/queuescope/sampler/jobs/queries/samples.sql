-- name: add_depths
INSERT INTO queue_samples (sampled_at, queue, depth) SELECT $1, unnest($2::text[]), unnest($3::bigint[])
ON CONFLICT DO NOTHING;

-- name: add_health
INSERT INTO broker_samples (
    sampled_at, reachable, latency_ms, memory_used_bytes, memory_limit_bytes, clients_connected
) VALUES ($1, $2, $3, $4, $5, $6)
ON CONFLICT DO NOTHING;
