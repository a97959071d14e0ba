-- Sagas, on SQLite. Times are microseconds since the Unix epoch.

-- name: claim
INSERT INTO surehop_inbox_sagas (saga, saga_key, version, timer_key, started_at, changed_at)
VALUES (:saga, :key, 0, '', CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000, 0)
ON CONFLICT DO NOTHING

-- name: load
SELECT timer_key || ' ' || state AS content FROM surehop_inbox_sagas
WHERE saga = :saga AND saga_key = :key AND state IS NOT NULL

-- name: save
UPDATE surehop_inbox_sagas
SET state = :state, version = version + 1, timer_key = :timer_key,
    changed_at = CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000,
    completed_at = CASE WHEN :completes
        THEN CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000 END
WHERE saga = :saga AND saga_key = :key

-- name: delete_completed
DELETE FROM surehop_inbox_sagas WHERE rowid IN (
    SELECT rowid FROM surehop_inbox_sagas
    WHERE saga = :saga
        AND completed_at < CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000 - :retention
    ORDER BY completed_at LIMIT :limit)

-- name: list
SELECT saga, saga_key, substr(state, 1, 200), version, started_at, changed_at, completed_at, timer_key,
    (SELECT COUNT(*) FROM surehop_outbox AS timer
        WHERE timer.timer_key = instance.timer_key AND instance.completed_at IS NULL)
FROM surehop_inbox_sagas AS instance
WHERE (saga, saga_key) > (:after_saga, :after_key)
    AND (:saga IS NULL OR saga = :saga) AND (:key IS NULL OR saga_key = :key)
    AND (:with_completed OR completed_at IS NULL)
    AND (:idle IS NULL
        OR changed_at < CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000 - :idle
        AND NOT EXISTS (SELECT 1 FROM surehop_outbox AS timer
        WHERE timer.timer_key = instance.timer_key AND instance.completed_at IS NULL))
ORDER BY saga, saga_key LIMIT :limit

-- name: find
SELECT saga, saga_key, state, version, started_at, changed_at, completed_at, timer_key,
    (SELECT COUNT(*) FROM surehop_outbox AS timer
        WHERE timer.timer_key = instance.timer_key AND instance.completed_at IS NULL)
FROM surehop_inbox_sagas AS instance WHERE saga = :saga AND saga_key = :key
