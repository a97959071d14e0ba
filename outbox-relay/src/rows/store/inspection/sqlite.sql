-- How the relay's statements are tried, on SQLite.
-- Each `try_` statement does to the inspection's own row what the relay does to a real one.

-- name: find_triggers
SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND tbl_name = 'surehop_outbox'

-- name: try_insert
INSERT INTO surehop_outbox (id, exchange, routing_key, body)
SELECT :id, '', 'rehearsal', x'' WHERE :rows > 0

-- name: try_listing
SELECT id, octet_length(body) + COALESCE(octet_length(headers), 0)
    + COALESCE(octet_length(properties), 0)
FROM surehop_outbox
WHERE state = 'pending' AND waits_for = 0 AND due IS NULL AND id = :id

-- name: try_indexes
SELECT 1 FROM surehop_outbox WHERE FALSE

-- name: try_lease
UPDATE surehop_outbox_lease SET token = token, holder = holder, expires_at = expires_at
WHERE id = :id

-- name: try_setting_aside
UPDATE surehop_outbox
SET state = 'held', key_hash = 1, waits_for = 1, attempts = 1, last_error = '', timer_key = NULL,
    deliver_at = NULL
WHERE id = :id

-- name: try_history
INSERT INTO surehop_outbox_sent (message_id, exchange, routing_key, sent_at)
SELECT message_id, exchange, routing_key,
    CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000
FROM surehop_outbox
WHERE id = :id

-- name: try_delete
DELETE FROM surehop_outbox WHERE id = :id
