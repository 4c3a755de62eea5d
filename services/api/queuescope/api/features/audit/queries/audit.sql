-- name: record
INSERT INTO audit (username, action, target, details) VALUES ($1, $2, $3, $4);

-- name: page
-- The outer join keeps the total when the page is empty.
WITH matching AS NOT MATERIALIZED (
    SELECT * FROM audit
    WHERE ($1::text IS NULL OR lower(username) = lower(trim($1)))
      AND ($2::text IS NULL OR action = $2)
      AND ($3::text IS NULL OR target IN ($3, trim($3)))
      AND ($4::timestamptz IS NULL OR created_at >= $4)
      AND ($5::timestamptz IS NULL OR created_at <= $5)
)
SELECT counted.total, page.*
FROM (SELECT count(*) AS total FROM matching) AS counted
LEFT JOIN (SELECT * FROM matching ORDER BY id DESC LIMIT $6 OFFSET $7) AS page ON true
ORDER BY page.id DESC;
