-- The inbox, on SQLite.

-- name: record
-- It changes no row for a duplicate.
INSERT OR IGNORE INTO surehop_inbox (consumer, message_key, digest, handled_at)
VALUES
-- repeat ,
(:consumer, :key, :digest, CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)
-- end

-- name: find_recorded
SELECT 1 AS id FROM surehop_inbox WHERE consumer = :consumer AND message_key IN (
-- repeat ,
:key
-- end
)

-- name: find_digests
SELECT digest || ' ' || message_key AS content
FROM surehop_inbox WHERE consumer = :consumer AND message_key IN (
-- repeat ,
:key
-- end
)

-- name: forget
DELETE FROM surehop_inbox WHERE consumer = :consumer AND message_key = :key

-- name: ask_for_retention
INSERT INTO surehop_inbox_retentions (consumer, retention, asked_until)
VALUES (:consumer, :retention, CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000 + :retention)
ON CONFLICT (consumer, retention) DO UPDATE SET asked_until = excluded.asked_until

-- name: list_retentions
SELECT retention AS id FROM surehop_inbox_retentions
WHERE consumer = :consumer AND asked_until > CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000

-- name: delete_old_records
DELETE FROM surehop_inbox WHERE rowid IN (
    SELECT rowid FROM surehop_inbox
    WHERE consumer = :consumer AND handled_at <
        CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000 - :retention
    ORDER BY handled_at LIMIT :limit)
