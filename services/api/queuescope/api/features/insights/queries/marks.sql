-- name: between
SELECT id, kind, at, until, label, created_by, cardinality(started) AS started, cardinality(stopped) AS stopped
FROM marks WHERE at <= $2 AND until >= $1 AND ($4::bigint IS NULL OR id = $4)
ORDER BY at DESC, id DESC LIMIT $3;

-- name: add
INSERT INTO marks (kind, at, until, label, created_by) VALUES ('posted', $1, $1, $2, $3) RETURNING id;

-- name: delete
DELETE FROM marks WHERE id = $1;
