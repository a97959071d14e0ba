-- The inbox, on MySQL and MariaDB.

-- name: record
-- It changes no row for a duplicate, and waits for a transaction that is recording the same key.
INSERT IGNORE INTO surehop_inbox (consumer, message_key, digest, handled_at)
VALUES
-- repeat ,
(:consumer, :key, :digest, UTC_TIMESTAMP(6))
-- end

-- name: find_recorded
SELECT 1 AS id FROM surehop_inbox WHERE consumer = :consumer AND message_key IN (
-- repeat ,
:key
-- end
)

-- name: find_digests
SELECT HEX(CONCAT(digest, ' ', message_key)) AS content
FROM surehop_inbox WHERE consumer = :consumer AND message_key IN (
-- repeat ,
:key
-- end
)

-- name: forget
DELETE FROM surehop_inbox WHERE consumer = :consumer AND message_key = :key

-- name: ask_for_retention
INSERT INTO surehop_inbox_retentions (consumer, retention, asked_until)
VALUES (:consumer, :retention, TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6)) + :retention)
ON DUPLICATE KEY UPDATE asked_until = VALUES(asked_until)

-- name: list_retentions
SELECT retention AS id FROM surehop_inbox_retentions
WHERE consumer = :consumer AND asked_until > TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6))

-- name: delete_old_records
-- A scan of the primary key would wait for a running handler, and hold gap locks against new ones.
DELETE surehop_inbox FROM (
    SELECT consumer, message_key FROM surehop_inbox FORCE INDEX (by_age)
    WHERE consumer = :consumer AND handled_at < UTC_TIMESTAMP(6) - INTERVAL :retention MICROSECOND
    ORDER BY handled_at LIMIT :limit) AS expired
STRAIGHT_JOIN surehop_inbox FORCE INDEX (PRIMARY)
    ON surehop_inbox.consumer = expired.consumer AND surehop_inbox.message_key = expired.message_key
