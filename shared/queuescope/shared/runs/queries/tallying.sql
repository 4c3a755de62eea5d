-- name: add
INSERT INTO tallies (body) VALUES ($1);
