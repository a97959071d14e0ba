-- The migration runner, on MySQL and MariaDB.

-- name: begin_migration
-- Each DDL statement commits by itself, so there is no transaction to begin.
SET SESSION lock_wait_timeout = 1

-- name: try_lock
SELECT GET_LOCK(LEFT(CONCAT('surehop.', COALESCE(:schema, DATABASE(), '')), 64), 0)

-- name: end_migration
DO RELEASE_ALL_LOCKS()

-- name: create_version_table
CREATE TABLE IF NOT EXISTS surehop_outbox_schema (version INT NOT NULL PRIMARY KEY)

-- name: read_version
SELECT COALESCE(MAX(ABS(version)), 0) AS reached, COALESCE(MAX(version), 0) AS needed
FROM surehop_outbox_schema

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

-- name: name_database
SELECT COALESCE(:schema, DATABASE())

-- name: list_routines
-- Each with its version, or NULL if it is not surehop's. Those of file 3 have no comment, and not every
-- login may read their bodies, so they are known by their first parameter.
SELECT LOWER(routine_name), CASE
    WHEN routine_comment LIKE 'made by surehop, version %'
        THEN CAST(SUBSTRING_INDEX(routine_comment, ' ', -1) AS SIGNED)
    WHEN security_type = 'INVOKER' AND routine_name IN (
        SELECT specific_name FROM information_schema.parameters
        WHERE specific_schema = COALESCE(:schema, DATABASE()) AND ordinal_position = 1
            AND parameter_name IN ('in_exchange', 'in_timer_key', 'in_mode', 'in_consumer'))
        THEN 3
    END
FROM information_schema.routines
WHERE routine_schema = COALESCE(:schema, DATABASE()) AND routine_type = 'PROCEDURE'

-- name: list_grants
-- The server itself gives a procedure's creator the privileges on it.
SELECT LOWER(routine_name), user, host, CAST(proc_priv AS CHAR) FROM mysql.procs_priv
WHERE CAST(db AS BINARY) = CAST(DATABASE() AS BINARY) AND routine_type = 'PROCEDURE' AND proc_priv <> ''
    AND CAST(CONCAT(user, '@', host) AS BINARY) <> CAST(CURRENT_USER() AS BINARY)
