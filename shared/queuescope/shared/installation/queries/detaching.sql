-- name: unfinished_operations
SELECT DISTINCT queue FROM operations WHERE state = 'running' ORDER BY queue;
