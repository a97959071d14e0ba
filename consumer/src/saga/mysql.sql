-- Sagas, on MySQL and MariaDB. Times are microseconds since the Unix epoch.

-- name: claim
INSERT INTO surehop_inbox_sagas (saga, saga_key, version, timer_key, started_at, changed_at)
VALUES (:saga, :key, 0, '', TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6)), 0)
ON DUPLICATE KEY UPDATE version = version

-- name: load
SELECT HEX(CONCAT(timer_key, ' ', state)) AS content FROM surehop_inbox_sagas
WHERE saga = :saga AND saga_key = :key AND state IS NOT NULL FOR UPDATE

-- name: save
UPDATE surehop_inbox_sagas
SET state = :state, version = version + 1, timer_key = :timer_key,
    changed_at = TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6)),
    completed_at = CASE WHEN :completes
        THEN TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6)) END
WHERE saga = :saga AND saga_key = :key

-- name: delete_completed
DELETE surehop_inbox_sagas FROM (
    SELECT saga, saga_key, completed_at FROM surehop_inbox_sagas FORCE INDEX (by_age)
    WHERE saga = :saga
        AND completed_at < TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6)) - :retention
    ORDER BY completed_at LIMIT :limit) AS expired
STRAIGHT_JOIN surehop_inbox_sagas FORCE INDEX (PRIMARY)
    ON surehop_inbox_sagas.saga = expired.saga AND surehop_inbox_sagas.saga_key = expired.saga_key
WHERE surehop_inbox_sagas.completed_at = expired.completed_at

-- name: list
SELECT saga, saga_key, substr(state, 1, 200), version, started_at, changed_at, completed_at, timer_key,
    (SELECT COUNT(*) FROM surehop_outbox AS timer
        WHERE timer.timer_key = CAST(instance.timer_key AS BINARY) AND instance.completed_at IS NULL)
FROM surehop_inbox_sagas AS instance
WHERE (saga > :after_saga OR saga = :after_saga AND saga_key > :after_key)
    AND (:saga IS NULL OR saga = :saga) AND (:key IS NULL OR saga_key = :key)
    AND (:with_completed OR completed_at IS NULL)
    AND (:idle IS NULL
        OR changed_at < TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6)) - :idle
        AND NOT EXISTS (SELECT 1 FROM surehop_outbox AS timer
        WHERE timer.timer_key = CAST(instance.timer_key AS BINARY) AND instance.completed_at IS NULL))
ORDER BY saga, saga_key LIMIT :limit

-- name: find
SELECT saga, saga_key, state, version, started_at, changed_at, completed_at, timer_key,
    (SELECT COUNT(*) FROM surehop_outbox AS timer
        WHERE timer.timer_key = CAST(instance.timer_key AS BINARY) AND instance.completed_at IS NULL)
FROM surehop_inbox_sagas AS instance WHERE saga = :saga AND saga_key = :key
