-- What an operator does to the outbox, on MySQL and MariaDB.
-- `waits_for = 0` is always true where it stands, but the index `by_state` needs to be told.
-- Times are in microseconds.

-- name: why_log_stopped
SELECT stopped FROM surehop_outbox_log WHERE captured <> '[]'

-- name: count
SELECT
    (SELECT COUNT(*) FROM surehop_outbox FORCE INDEX (by_state)
     WHERE state = 'pending' AND waits_for = 0 AND deliver_at IS NULL) AS ready,
    (SELECT COUNT(*) FROM surehop_outbox FORCE INDEX (by_state)
     WHERE state = 'pending' AND waits_for = 0 AND deliver_at IS NOT NULL
         AND deliver_at <= UTC_TIMESTAMP(6)) AS due_timers,
    (SELECT COUNT(*) FROM surehop_outbox FORCE INDEX (by_state)
     WHERE state = 'pending' AND waits_for = 0 AND deliver_at IS NOT NULL) AS timers,
    (SELECT COUNT(*) FROM surehop_outbox FORCE INDEX (by_state)
     WHERE state = 'retrying' AND waits_for = 0 AND deliver_at IS NOT NULL) AS retrying,
    (SELECT COUNT(*) FROM surehop_outbox FORCE INDEX (by_state) WHERE state = 'deferred') AS deferred,
    (SELECT COUNT(*) FROM surehop_outbox FORCE INDEX (by_state) WHERE state = 'held') AS behind,
    (SELECT COUNT(*) FROM surehop_outbox FORCE INDEX (by_state) WHERE state = 'parked') AS parked,
    (SELECT MAX(TIMESTAMPDIFF(MICROSECOND, since, UTC_TIMESTAMP(6)))
     FROM (
         SELECT (SELECT created_at FROM surehop_outbox FORCE INDEX (by_state)
                 WHERE state = 'pending' AND waits_for = 0 AND deliver_at IS NULL
                 ORDER BY state, waits_for, deliver_at, id LIMIT 1) AS since
         UNION ALL
         SELECT (SELECT MIN(deliver_at) FROM surehop_outbox FORCE INDEX (by_state)
                 WHERE state = 'pending' AND waits_for = 0 AND deliver_at IS NOT NULL
                     AND deliver_at <= UTC_TIMESTAMP(6))
         UNION ALL
         SELECT (SELECT MIN(created_at) FROM surehop_outbox FORCE INDEX (by_state)
                 WHERE state = 'retrying' AND waits_for = 0 AND deliver_at IS NOT NULL)
         UNION ALL
         SELECT (SELECT MIN(created_at) FROM surehop_outbox FORCE INDEX (by_state)
                 WHERE state = 'deferred')
         UNION ALL
         SELECT (SELECT MIN(created_at) FROM surehop_outbox FORCE INDEX (by_state)
                 WHERE state = 'held')) oldest
    ) AS backlog_age,
    (SELECT holder FROM surehop_outbox_lease
     WHERE holder <> '' AND expires_at > UTC_TIMESTAMP(6)) AS active_relay

-- name: list_ready
-- Here and below, the casts keep MySQL from comparing without regard to letter case.
SELECT id FROM surehop_outbox FORCE INDEX (by_state)
WHERE state = 'pending' AND waits_for = 0 AND deliver_at IS NULL AND id >= :first_id
    AND (:message_id IS NULL OR message_id = CAST(:message_id AS BINARY))
    AND (:timer_key IS NULL OR timer_key = CAST(:timer_key AS BINARY))
ORDER BY id LIMIT :limit

-- name: list_retrying
SELECT id FROM surehop_outbox FORCE INDEX (by_state)
WHERE state = 'retrying' AND waits_for = 0 AND deliver_at IS NOT NULL AND id >= :first_id
    AND (:message_id IS NULL OR message_id = CAST(:message_id AS BINARY))
    AND (:timer_key IS NULL OR timer_key = CAST(:timer_key AS BINARY))
ORDER BY id LIMIT :limit

-- name: list_in_state
-- For rows that are deferred, behind (stored as 'held') or parked.
SELECT id FROM surehop_outbox FORCE INDEX (by_state)
WHERE state = :state AND id >= :first_id
    AND (:message_id IS NULL OR message_id = CAST(:message_id AS BINARY))
    AND (:timer_key IS NULL OR timer_key = CAST(:timer_key AS BINARY))
ORDER BY id LIMIT :limit

-- name: list_first_timers
SELECT id, TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', deliver_at)
FROM surehop_outbox FORCE INDEX (by_state)
WHERE state = 'pending' AND waits_for = 0 AND deliver_at IS NOT NULL
    AND (:message_id IS NULL OR message_id = CAST(:message_id AS BINARY))
    AND (:timer_key IS NULL OR timer_key = CAST(:timer_key AS BINARY))
ORDER BY deliver_at, id LIMIT :limit

-- name: list_later_timers
SELECT id, TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', deliver_at)
FROM surehop_outbox FORCE INDEX (by_state)
WHERE state = 'pending' AND waits_for = 0
    AND deliver_at >= TIMESTAMP '1970-01-01 00:00:00' + INTERVAL :after_due MICROSECOND
    AND (deliver_at > TIMESTAMP '1970-01-01 00:00:00' + INTERVAL :after_due MICROSECOND
         OR id > :after_id)
    AND (:message_id IS NULL OR message_id = CAST(:message_id AS BINARY))
    AND (:timer_key IS NULL OR timer_key = CAST(:timer_key AS BINARY))
ORDER BY deliver_at, id LIMIT :limit

-- name: describe
-- Each text keeps one character more than is shown, so that a cut can be told.
SELECT id,
    SUBSTR(state, 1, 256),
    SUBSTR(message_id, 1, 256),
    SUBSTR(exchange, 1, 256),
    SUBSTR(routing_key, 1, 256),
    SUBSTR(ordering_key, 1, 256),
    SUBSTR(timer_key, 1, 256),
    attempts,
    SUBSTR(last_error, 1, 4097),
    TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', created_at),
    TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', deliver_at),
    (SELECT other.id FROM surehop_outbox AS other FORCE INDEX (by_key)
     WHERE shown.state = 'held' AND other.key_hash = shown.key_hash AND other.id < shown.id
     ORDER BY other.key_hash, other.id LIMIT 1),
    (SELECT other.id FROM surehop_outbox AS other FORCE INDEX (by_key)
     WHERE other.key_hash = shown.key_hash AND other.id > shown.id
     ORDER BY other.key_hash, other.id LIMIT 1)
FROM surehop_outbox AS shown FORCE INDEX (PRIMARY) WHERE id IN (:ids)

-- name: show_content
SELECT
    SUBSTR(content_type, 1, 256),
    SUBSTR(headers, 1, 1048577),
    SUBSTR(properties, 1, 1048577),
    substr(body, 1, :body_bytes),
    octet_length(body),
    id
FROM surehop_outbox WHERE id IN (:ids)

-- name: retry_parked
UPDATE surehop_outbox FORCE INDEX (PRIMARY)
SET state = 'retrying', attempts = 0, deliver_at = COALESCE(deliver_at, UTC_TIMESTAMP(6))
WHERE id IN (:ids) AND state = 'parked'

-- name: discard_parked
DELETE surehop_outbox FROM surehop_outbox FORCE INDEX (PRIMARY)
WHERE id IN (:ids) AND state = 'parked'

-- name: cancel_timers
DELETE surehop_outbox FROM surehop_outbox FORCE INDEX (PRIMARY)
WHERE id IN (:ids) AND state = 'pending' AND deliver_at IS NOT NULL

-- name: find_in_history
SELECT TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', sent_at)
FROM surehop_outbox_sent WHERE message_id = :message_id

-- name: now
SELECT TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6))

-- name: find_by_name
-- It reads the whole table. A parked row's properties may be no JSON, so they are searched as text.
SELECT id FROM surehop_outbox
WHERE message_id = CAST(:name AS BINARY) OR ordering_key = CAST(:name AS BINARY) OR timer_key = CAST(:name AS BINARY)
    OR INSTR(CAST(properties AS BINARY), CAST('correlation_id' AS BINARY)) > 0 AND INSTR(CAST(properties AS BINARY), CAST(:quoted AS BINARY)) > 0
ORDER BY id LIMIT :limit
