-- name: span
SELECT extract(epoch FROM min(sampled_at))::float8, extract(epoch FROM max(sampled_at))::float8
FROM queue_samples WHERE sampled_at BETWEEN now() - interval '24 hours' AND now();

-- name: peaks
SELECT queue, array_agg(extract(epoch FROM bucket)::float8 ORDER BY bucket), array_agg(depth ORDER BY bucket)
FROM (
    SELECT queue, date_bin(make_interval(secs => $2), sampled_at, 'epoch') AS bucket, max(depth) AS depth
    FROM queue_samples WHERE sampled_at BETWEEN to_timestamp($1) AND now() GROUP BY 1, 2
) AS peaks
GROUP BY queue;
