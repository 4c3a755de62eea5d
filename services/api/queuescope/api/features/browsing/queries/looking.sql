-- name: was_changed_since
SELECT EXISTS (
    SELECT FROM operations WHERE queue = $1 AND (phase = 'broker' OR finished_at > now() - make_interval(secs => $2))
      AND created_at > now() - interval '7 days'
);
