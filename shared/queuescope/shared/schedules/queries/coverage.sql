-- name: read
SELECT date_part('epoch', lower(covered)) AS start, date_part('epoch', upper(covered)) AS "end",
       coalesce(starts, '{}') AS starts, coalesce(ends, '{}') AS ends
FROM installation, LATERAL (
    SELECT array_agg(date_part('epoch', lower(gap)) ORDER BY gap) AS starts,
           array_agg(date_part('epoch', upper(gap)) ORDER BY gap) AS ends
    FROM unnest(multirange(range_merge(covered)) - covered) AS gap
) AS gaps;
