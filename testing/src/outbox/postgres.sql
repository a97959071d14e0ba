-- What a test reads of the outbox, on PostgreSQL.

-- name: last_id
SELECT COALESCE(MAX(id), 0) FROM surehop_outbox

-- name: list
-- The time is in microseconds since the Unix epoch.
SELECT id, state,
    CASE WHEN isfinite(deliver_at) THEN (1e6 * extract(epoch FROM deliver_at))::bigint END,
    timer_key, last_error, message_id, exchange, routing_key, body
FROM surehop_outbox WHERE id > :after ORDER BY id
