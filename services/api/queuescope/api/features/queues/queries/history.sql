-- name: depths
SELECT date_bin(make_interval(secs => $2), sampled_at, $1) AS at, max(depth) AS depth
FROM queue_samples WHERE queue = $3 AND sampled_at >= $1 AND sampled_at <= now()
GROUP BY 1 ORDER BY 1;
