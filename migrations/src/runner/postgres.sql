-- The migration runner, on PostgreSQL.

-- name: begin_migration
-- The lock's number is "surehop" in ASCII.
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '60s';
SET LOCAL client_min_messages = warning;
SELECT pg_advisory_xact_lock(32498756509790064)

-- name: create_version_table
CREATE TABLE IF NOT EXISTS surehop_outbox_schema (version integer PRIMARY KEY)

-- name: read_version
SELECT COALESCE(MAX(version), 0) FROM surehop_outbox_schema

-- name: find_lease
SELECT token FROM surehop_outbox_lease WHERE id = 1

-- name: restore_lease
INSERT INTO surehop_outbox_lease (id, token, holder, expires_at)
VALUES (1, (1e6 * extract(epoch FROM statement_timestamp()))::bigint, '',
        statement_timestamp() + :wait * interval '1 microsecond')
ON CONFLICT DO NOTHING
