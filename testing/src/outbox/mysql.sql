-- What a test reads of the outbox, on MySQL.

-- name: last_id
SELECT COALESCE(MAX(id), 0) FROM surehop_outbox

-- name: list
-- The time is in microseconds since the Unix epoch.
SELECT id, state,
    TIMESTAMPDIFF(MICROSECOND, '1970-01-01', deliver_at),
    timer_key, last_error, message_id, exchange, routing_key, body
FROM surehop_outbox WHERE id > :after ORDER BY id
