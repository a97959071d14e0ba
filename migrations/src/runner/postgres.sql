-- The migration runner, on PostgreSQL.

-- name: begin_migration
-- The statements of a file are sent together, which makes them one transaction. Through a pooler, the
-- whole migration is one, and `is_local` keeps its settings and its lock inside that.
SELECT set_config('lock_timeout', '1s', :is_local), set_config('client_min_messages', 'warning', :is_local)

-- name: limit_build
SET LOCAL statement_timeout = '1s'

-- name: begin_long_step
-- A concurrent build waits for the database's older transactions, but nobody queues behind it.
SET lock_timeout = '30s';
SET statement_timeout = 0

-- name: try_lock
-- The lock's number is "surehop" in ASCII.
SELECT CASE WHEN :is_local THEN pg_try_advisory_xact_lock(32498756509790064)
    ELSE pg_try_advisory_lock(32498756509790064) END::int

-- name: end_migration
SELECT pg_advisory_unlock_all() WHERE NOT :is_local

-- name: create_version_table
CREATE TABLE IF NOT EXISTS surehop_outbox_schema (version integer PRIMARY KEY)

-- name: read_version
SELECT COALESCE(MAX(ABS(version)), 0) AS reached, COALESCE(MAX(version), 0) AS needed
FROM surehop_outbox_schema

-- name: find_lease
SELECT token FROM surehop_outbox_lease WHERE id = 1

-- name: restore_lease
INSERT INTO surehop_outbox_lease (id, token, holder, expires_at)
VALUES (1, (1e6 * extract(epoch FROM statement_timestamp()))::bigint, '',
        statement_timestamp() + :wait * interval '1 microsecond')
ON CONFLICT DO NOTHING

-- name: find_elsewhere
SELECT nspname::text, has_schema_privilege(pg_namespace.oid, 'USAGE')::int
FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE relname = 'surehop_outbox_schema' AND NOT pg_table_is_visible(pg_class.oid)
ORDER BY 2 DESC, 1 LIMIT 1

-- name: find_schema
SELECT 1 FROM pg_namespace WHERE nspname = :schema

-- name: create_schema
CREATE SCHEMA IF NOT EXISTS :schema

-- name: enter_schema
SELECT set_config('search_path', ':schema', :is_local)

-- name: list_routines
-- Each with its version, or NULL if it is not surehop's. Those of file 3 do not give their version.
SELECT proname::text,
    CASE WHEN prosrc LIKE '%-- made by surehop%'
        THEN COALESCE(substring(prosrc FROM 'made by surehop, version ([0-9]+)')::int, 3) END
FROM pg_proc
WHERE pronamespace = (SELECT relnamespace FROM pg_class WHERE oid = to_regclass('surehop_outbox'))

-- name: list_indexes
SELECT relname::text FROM pg_class
WHERE relkind = 'i' AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())

-- name: list_invalid_indexes
SELECT relname::text FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid
WHERE indrelid = 'surehop_outbox'::regclass AND NOT indisvalid

-- name: enter_schema_of_table
-- The functions keep this path, and "$user" in it would mean each caller's schema.
SELECT set_config('search_path', relnamespace::regnamespace::text, :is_local)
FROM pg_class WHERE oid = to_regclass('surehop_outbox_schema')
