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
SET LOCAL search_path = :schema

-- name: count_routines
-- Beside an application's own function of such a name, ours would take some of its calls.
SELECT CASE WHEN bool_or(prosrc NOT LIKE '%-- made by surehop%') THEN -1 ELSE count(DISTINCT proname) END
FROM pg_proc
WHERE pronamespace = (SELECT relnamespace FROM pg_class WHERE oid = to_regclass(:table))
    AND proname IN ('surehop_outbox_enqueue', 'surehop_outbox_cancel', 'surehop_outbox_reschedule',
                    'surehop_outbox_enqueue_keyed', 'surehop_outbox_shift', 'surehop_outbox_withdraw',
                    'surehop_inbox_claim', 'surehop_inbox_clean')

-- name: enter_schema_of_table
-- The functions keep this path, and "$user" in it would mean each caller's schema.
SELECT set_config('search_path', relnamespace::regnamespace::text, true)
FROM pg_class WHERE oid = to_regclass('surehop_outbox')
