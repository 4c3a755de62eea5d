-- name: list
SELECT datname FROM pg_database WHERE datname = 'postgres' OR datname LIKE 'broker\_%' ORDER BY oid;

-- name: create
-- A name cannot be a parameter. The first database may be in use, which a template must not be.
CREATE DATABASE {name} TEMPLATE template0;
