-- The migration runner, on MySQL and MariaDB.

-- name: begin_migration
-- Each DDL statement commits by itself, so there is no transaction to begin.
SET SESSION lock_wait_timeout = 60

-- name: take_named_lock
SELECT GET_LOCK(LEFT(CONCAT('surehop.', DATABASE()), 64), 60)

-- name: create_version_table
CREATE TABLE IF NOT EXISTS surehop_outbox_schema (version INT NOT NULL PRIMARY KEY)

-- name: read_version
SELECT COALESCE(MAX(version), 0) FROM surehop_outbox_schema

-- name: find_lease
SELECT token FROM surehop_outbox_lease WHERE id = 1

-- name: restore_lease
INSERT IGNORE INTO surehop_outbox_lease (id, token, holder, expires_at)
VALUES (1, TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6)), '',
        UTC_TIMESTAMP(6) + INTERVAL :wait MICROSECOND)

-- name: find_schema
SELECT 1 FROM information_schema.schemata WHERE schema_name = :schema

-- name: create_schema
CREATE DATABASE IF NOT EXISTS :schema

-- name: enter_schema
USE :schema

-- name: count_routines
SELECT COUNT(*) FROM information_schema.routines
WHERE routine_schema = COALESCE(:schema, DATABASE()) AND routine_type = 'PROCEDURE'
    AND routine_name IN ('surehop_outbox_enqueue', 'surehop_outbox_cancel',
                         'surehop_outbox_reschedule', 'surehop_outbox_enqueue_keyed',
                         'surehop_outbox_shift', 'surehop_outbox_withdraw',
                         'surehop_inbox_claim', 'surehop_inbox_clean')
