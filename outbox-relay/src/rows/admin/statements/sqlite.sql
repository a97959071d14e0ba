-- What an operator does to the outbox, on SQLite.
-- `waits_for = 0` is always true where it stands, but the index `by_state` needs to be told.
-- Times are in microseconds.

-- name: count
SELECT
    (SELECT COUNT(*) FROM surehop_outbox
     WHERE state = 'pending' AND waits_for = 0 AND due IS NULL) AS ready,
    (SELECT COUNT(*) FROM surehop_outbox
     WHERE state = 'pending' AND waits_for = 0 AND due IS NOT NULL
         AND due <= CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000) AS due_timers,
    (SELECT COUNT(*) FROM surehop_outbox
     WHERE state = 'pending' AND waits_for = 0 AND due IS NOT NULL) AS timers,
    (SELECT COUNT(*) FROM surehop_outbox
     WHERE state = 'retrying' AND waits_for = 0 AND due IS NOT NULL) AS retrying,
    (SELECT COUNT(*) FROM surehop_outbox WHERE state = 'deferred') AS deferred,
    (SELECT COUNT(*) FROM surehop_outbox WHERE state = 'held') AS behind,
    (SELECT COUNT(*) FROM surehop_outbox WHERE state = 'parked') AS parked,
    (SELECT MAX(CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000 - since)
     FROM (
         SELECT (SELECT created_at FROM surehop_outbox
                 WHERE state = 'pending' AND waits_for = 0 AND due IS NULL
                 ORDER BY due, id LIMIT 1) AS since
         UNION ALL
         SELECT (SELECT MIN(due) FROM surehop_outbox
                 WHERE state = 'pending' AND waits_for = 0 AND due IS NOT NULL
                     AND due <= CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)
         UNION ALL
         SELECT (SELECT MIN(created_at) FROM surehop_outbox
                 WHERE state = 'retrying' AND waits_for = 0 AND due IS NOT NULL)
         UNION ALL
         SELECT (SELECT MIN(created_at) FROM surehop_outbox
                 WHERE state = 'deferred')
         UNION ALL
         SELECT (SELECT MIN(created_at) FROM surehop_outbox
                 WHERE state = 'held')) oldest
    ) AS backlog_age,
    (SELECT holder FROM surehop_outbox_lease
     WHERE holder <> '' AND expires_at > CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)
    AS active_relay

-- name: list_ready
SELECT id FROM surehop_outbox
WHERE state = 'pending' AND waits_for = 0 AND due IS NULL AND id >= :first_id
    AND (:message_id IS NULL OR message_id = :message_id)
    AND (:timer_key IS NULL OR timer_key = :timer_key)
ORDER BY id LIMIT :limit

-- name: list_retrying
SELECT id FROM surehop_outbox
WHERE state = 'retrying' AND waits_for = 0 AND due IS NOT NULL AND id >= :first_id
    AND (:message_id IS NULL OR message_id = :message_id)
    AND (:timer_key IS NULL OR timer_key = :timer_key)
ORDER BY id LIMIT :limit

-- name: list_in_state
-- For rows that are deferred, behind (stored as 'held') or parked.
SELECT id FROM surehop_outbox
WHERE state = :state AND id >= :first_id
    AND (:message_id IS NULL OR message_id = :message_id)
    AND (:timer_key IS NULL OR timer_key = :timer_key)
ORDER BY id LIMIT :limit

-- name: list_first_timers
SELECT id, due
FROM surehop_outbox
WHERE state = 'pending' AND waits_for = 0 AND due IS NOT NULL
    AND (:message_id IS NULL OR message_id = :message_id)
    AND (:timer_key IS NULL OR timer_key = :timer_key)
ORDER BY due, id LIMIT :limit

-- name: list_later_timers
SELECT id, due
FROM surehop_outbox
WHERE state = 'pending' AND waits_for = 0
    AND due >= :after_due
    AND (due > :after_due
         OR id > :after_id)
    AND (:message_id IS NULL OR message_id = :message_id)
    AND (:timer_key IS NULL OR timer_key = :timer_key)
ORDER BY due, id LIMIT :limit

-- name: describe
-- Each text keeps one character more than is shown, so that a cut can be told.
-- `substr` alone would also cut a short text at a NUL.
SELECT id,
    iif(octet_length(state) > 255, substr(state, 1, 256), state),
    iif(octet_length(message_id) > 255, substr(message_id, 1, 256), message_id),
    iif(octet_length(exchange) > 255, substr(exchange, 1, 256), exchange),
    iif(octet_length(routing_key) > 255, substr(routing_key, 1, 256), routing_key),
    iif(octet_length(ordering_key) > 255, substr(ordering_key, 1, 256), ordering_key),
    iif(octet_length(timer_key) > 255, substr(timer_key, 1, 256), timer_key),
    attempts,
    iif(octet_length(last_error) > 4096, substr(last_error, 1, 4097), last_error),
    created_at,
    due,
    (SELECT other.id FROM surehop_outbox AS other
     WHERE shown.state = 'held' AND other.key_hash = shown.key_hash AND other.id < shown.id
     ORDER BY other.key_hash, other.id LIMIT 1),
    (SELECT other.id FROM surehop_outbox AS other
     WHERE other.key_hash = shown.key_hash AND other.id > shown.id
     ORDER BY other.key_hash, other.id LIMIT 1)
FROM surehop_outbox AS shown WHERE id IN (:ids)

-- name: show_content
SELECT
    iif(octet_length(content_type) > 255, substr(content_type, 1, 256), content_type),
    iif(octet_length(headers) > 1048576, substr(headers, 1, 1048577), headers),
    iif(octet_length(properties) > 1048576, substr(properties, 1, 1048577), properties),
    substr(CAST(body AS BLOB), 1, :body_bytes),
    octet_length(body),
    id
FROM surehop_outbox WHERE id IN (:ids)

-- name: retry_parked
-- A row that was parked for an unreadable time stays parked until that is mended.
UPDATE surehop_outbox
SET state = 'retrying', attempts = 0, deliver_at = COALESCE(
    NULLIF(deliver_at, ''),
    strftime('%Y-%m-%d %H:%M:%f', julianday('now'), '+0.001 seconds'))
WHERE id IN (:ids) AND state = 'parked'
    AND (due IS NOT NULL OR NULLIF(deliver_at, '') IS NULL)

-- name: discard_parked
DELETE FROM surehop_outbox
WHERE id IN (:ids) AND state = 'parked'

-- name: cancel_timers
DELETE FROM surehop_outbox
WHERE id IN (:ids) AND state = 'pending' AND due IS NOT NULL

-- name: find_in_history
SELECT sent_at
FROM surehop_outbox_sent WHERE message_id = :message_id

-- name: now
SELECT CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000

-- name: find_by_name
-- It reads the whole table. A parked row's properties may be no JSON, so they are searched as text.
SELECT id FROM surehop_outbox
WHERE message_id = :name OR ordering_key = :name OR timer_key = :name
    OR instr(properties, 'correlation_id') > 0 AND instr(properties, :quoted) > 0
ORDER BY id LIMIT :limit
