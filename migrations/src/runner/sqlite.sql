-- The migration runner, on SQLite.

-- name: begin_migration
-- The transaction is the lock.
PRAGMA busy_timeout = 60000;
BEGIN IMMEDIATE

-- name: end_migration
COMMIT

-- name: create_version_table
CREATE TABLE IF NOT EXISTS surehop_outbox_schema (version INTEGER PRIMARY KEY)

-- name: read_version
SELECT COALESCE(MAX(ABS(version)), 0) AS reached, COALESCE(MAX(version), 0) AS needed
FROM surehop_outbox_schema

-- name: find_lease
SELECT token FROM surehop_outbox_lease WHERE id = 1

-- name: restore_lease
INSERT OR IGNORE INTO surehop_outbox_lease (id, token, holder, expires_at)
SELECT 1, now, '', now + :wait
FROM (SELECT CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000 AS now)

-- name: list_added_columns
-- Each as the start of the statement that would add it.
SELECT 'ALTER TABLE ' || owner.name || ' ADD COLUMN ' || field.name || ' '
FROM sqlite_master AS owner, pragma_table_info(owner.name) AS field
WHERE owner.name IN ('surehop_inbox', 'surehop_outbox_schedules')
