-- Sagas, on PostgreSQL. Times are microseconds since the Unix epoch.

-- name: claim
INSERT INTO surehop_inbox_sagas (saga, saga_key, version, timer_key, started_at, changed_at)
VALUES (:saga, :key, 0, '', (1e6 * extract(epoch FROM statement_timestamp()))::bigint, 0)
ON CONFLICT (saga, saga_key) DO UPDATE SET version = 0 WHERE false

-- name: load
SELECT timer_key || ' ' || state AS content FROM surehop_inbox_sagas
WHERE saga = :saga AND saga_key = :key AND state IS NOT NULL FOR UPDATE

-- name: save
UPDATE surehop_inbox_sagas
SET state = :state, version = version + 1, timer_key = :timer_key,
    changed_at = (1e6 * extract(epoch FROM statement_timestamp()))::bigint,
    completed_at = CASE WHEN :completes
        THEN (1e6 * extract(epoch FROM statement_timestamp()))::bigint END
WHERE saga = :saga AND saga_key = :key

-- name: delete_completed
DELETE FROM surehop_inbox_sagas WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM surehop_inbox_sagas
    WHERE saga = :saga
        AND completed_at < (1e6 * extract(epoch FROM statement_timestamp()))::bigint - :retention
    ORDER BY completed_at LIMIT :limit FOR UPDATE SKIP LOCKED))

-- name: list
SELECT saga, saga_key, substr(state, 1, 200), version, started_at, changed_at, completed_at, timer_key,
    (SELECT COUNT(*) FROM surehop_outbox AS timer
        WHERE timer.timer_key = instance.timer_key AND instance.completed_at IS NULL)
FROM surehop_inbox_sagas AS instance
WHERE (saga, saga_key) > (:after_saga, :after_key)
    AND (:saga IS NULL OR saga = :saga) AND (:key IS NULL OR saga_key = :key)
    AND (:with_completed OR completed_at IS NULL)
    AND (:idle IS NULL
        OR changed_at < (1e6 * extract(epoch FROM statement_timestamp()))::bigint - :idle
        AND NOT EXISTS (SELECT 1 FROM surehop_outbox AS timer
        WHERE timer.timer_key = instance.timer_key AND instance.completed_at IS NULL))
ORDER BY saga, saga_key LIMIT :limit

-- name: find
SELECT saga, saga_key, state, version, started_at, changed_at, completed_at, timer_key,
    (SELECT COUNT(*) FROM surehop_outbox AS timer
        WHERE timer.timer_key = instance.timer_key AND instance.completed_at IS NULL)
FROM surehop_inbox_sagas AS instance WHERE saga = :saga AND saga_key = :key
