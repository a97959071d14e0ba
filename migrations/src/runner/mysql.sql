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
