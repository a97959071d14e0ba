-- The inbox, on MySQL and MariaDB.

-- name: record
-- It changes no row for a duplicate, and waits for a transaction that is recording the same key.
INSERT IGNORE INTO surehop_inbox (consumer, message_key, handled_at)
VALUES
-- repeat ,
(:consumer, :key, UTC_TIMESTAMP(6))
-- end

-- name: find_recorded
SELECT 1 AS id FROM surehop_inbox WHERE consumer = :consumer AND message_key IN (
-- repeat ,
:key
-- end
)

-- name: forget
DELETE FROM surehop_inbox WHERE consumer = :consumer AND message_key = :key

-- name: delete_old_records
-- A scan of the primary key would wait for a running handler, and hold gap locks against new ones.
DELETE surehop_inbox FROM (
    SELECT consumer, message_key FROM surehop_inbox FORCE INDEX (by_age)
    WHERE consumer = :consumer AND handled_at < UTC_TIMESTAMP(6) - INTERVAL :retention MICROSECOND
    ORDER BY handled_at LIMIT :limit) AS expired
STRAIGHT_JOIN surehop_inbox FORCE INDEX (PRIMARY)
    ON surehop_inbox.consumer = expired.consumer AND surehop_inbox.message_key = expired.message_key
