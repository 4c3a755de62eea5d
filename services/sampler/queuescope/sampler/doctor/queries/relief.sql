-- name: audit
INSERT INTO audit (username, action, target, details) VALUES ('sampler', 'give_back', $1, $2);
