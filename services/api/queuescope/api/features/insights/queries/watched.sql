-- name: limits
-- The sampler saves the flows just after it has added up the tallies.
SELECT lower(covered) AS recorded_since,
       (SELECT taken_at FROM snapshots WHERE name = 'flows' AND EXISTS (SELECT FROM tallies)) AS summed_until
FROM installation;
