-- What an operator does to the outbox, on PostgreSQL.
-- Times are in microseconds.

-- name: why_log_stopped
SELECT stopped FROM surehop_outbox_log WHERE captured <> '[]'

-- name: count
SELECT
    (SELECT COUNT(*) FROM surehop_outbox
     WHERE state = 'pending' AND deliver_at IS NULL) AS ready,
    (SELECT COUNT(*) FROM surehop_outbox
     WHERE state = 'pending' AND deliver_at IS NOT NULL
         AND deliver_at <= statement_timestamp()) AS due_timers,
    (SELECT COUNT(*) FROM surehop_outbox
     WHERE state = 'pending' AND deliver_at IS NOT NULL) AS timers,
    (SELECT COUNT(*) FROM surehop_outbox
     WHERE state = 'retrying' AND deliver_at IS NOT NULL) AS retrying,
    (SELECT COUNT(*) FROM surehop_outbox WHERE state = 'deferred') AS deferred,
    (SELECT COUNT(*) FROM surehop_outbox WHERE state = 'held') AS behind,
    (SELECT COUNT(*) FROM surehop_outbox WHERE state = 'parked') AS parked,
    (SELECT MAX((1e6 * least(9e12, greatest(0,
            extract(epoch FROM statement_timestamp()) - extract(epoch FROM since))))::bigint)
     FROM (
         SELECT (SELECT created_at FROM surehop_outbox
                 WHERE state = 'pending' AND deliver_at IS NULL
                 ORDER BY id LIMIT 1) AS since
         UNION ALL
         SELECT (SELECT MIN(deliver_at) FROM surehop_outbox
                 WHERE state = 'pending' AND deliver_at IS NOT NULL
                     AND deliver_at <= statement_timestamp())
         UNION ALL
         SELECT (SELECT MIN(created_at) FROM surehop_outbox
                 WHERE state = 'retrying' AND deliver_at IS NOT NULL)
         UNION ALL
         SELECT (SELECT MIN(created_at) FROM surehop_outbox
                 WHERE state = 'deferred')
         UNION ALL
         SELECT (SELECT MIN(created_at) FROM surehop_outbox
                 WHERE state = 'held')) oldest
    ) AS backlog_age,
    (SELECT holder FROM surehop_outbox_lease
     WHERE holder <> '' AND expires_at > statement_timestamp()) AS active_relay

-- name: list_ready
SELECT id FROM surehop_outbox
WHERE state = 'pending' AND deliver_at IS NULL AND id >= :first_id
    AND (:message_id IS NULL OR message_id = :message_id)
    AND (:timer_key IS NULL OR timer_key = :timer_key)
ORDER BY id LIMIT :limit

-- name: list_retrying
SELECT id FROM surehop_outbox
WHERE state = 'retrying' AND deliver_at IS NOT NULL AND id >= :first_id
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
-- A time is clamped, as it may be infinite. LEAST would also turn NULL into a number.
SELECT id,
    (1e6 * numeric_larger(-9e12, numeric_smaller(9e12, extract(epoch FROM deliver_at))))::bigint
FROM surehop_outbox
WHERE state = 'pending' AND deliver_at IS NOT NULL
    AND (:message_id IS NULL OR message_id = :message_id)
    AND (:timer_key IS NULL OR timer_key = :timer_key)
ORDER BY deliver_at, id LIMIT :limit

-- name: list_later_timers
SELECT id,
    (1e6 * numeric_larger(-9e12, numeric_smaller(9e12, extract(epoch FROM deliver_at))))::bigint
FROM surehop_outbox
WHERE state = 'pending'
    AND deliver_at >= timestamptz 'epoch' + :after_due * interval '1 microsecond'
    AND (deliver_at > timestamptz 'epoch' + :after_due * interval '1 microsecond'
         OR id > :after_id)
    AND (:message_id IS NULL OR message_id = :message_id)
    AND (:timer_key IS NULL OR timer_key = :timer_key)
ORDER BY deliver_at, id LIMIT :limit

-- name: describe
-- Each text keeps one character more than is shown, so that a cut can be told.
SELECT id,
    substr(state, 1, 256),
    substr(message_id, 1, 256),
    substr(exchange, 1, 256),
    substr(routing_key, 1, 256),
    substr(ordering_key, 1, 256),
    substr(timer_key, 1, 256),
    attempts,
    substr(last_error, 1, 4097),
    (1e6 * numeric_larger(-9e12, numeric_smaller(9e12, extract(epoch FROM created_at))))::bigint,
    (1e6 * numeric_larger(-9e12, numeric_smaller(9e12, extract(epoch FROM deliver_at))))::bigint,
    (SELECT other.id FROM surehop_outbox AS other
     WHERE shown.state = 'held' AND other.key_hash BETWEEN shown.key_hash AND shown.key_hash AND other.id < shown.id
     ORDER BY other.key_hash, other.id LIMIT 1),
    (SELECT other.id FROM surehop_outbox AS other
     WHERE other.key_hash BETWEEN shown.key_hash AND shown.key_hash AND other.id > shown.id
     ORDER BY other.key_hash, other.id LIMIT 1)
FROM surehop_outbox AS shown WHERE id IN (:ids)

-- name: show_content
SELECT
    substr(content_type, 1, 256),
    substr(headers, 1, 1048577),
    substr(properties, 1, 1048577),
    substr(body, 1, :body_bytes),
    octet_length(body)::bigint,
    id
FROM surehop_outbox WHERE id IN (:ids)

-- name: retry_parked
UPDATE surehop_outbox
SET state = 'retrying', attempts = 0, deliver_at = COALESCE(deliver_at, statement_timestamp())
WHERE id IN (:ids) AND state = 'parked'

-- name: discard_parked
DELETE FROM surehop_outbox
WHERE id IN (:ids) AND state = 'parked'

-- name: cancel_timers
DELETE FROM surehop_outbox
WHERE id IN (:ids) AND state = 'pending' AND deliver_at IS NOT NULL

-- name: find_in_history
SELECT (1e6 * numeric_larger(-9e12, numeric_smaller(9e12, extract(epoch FROM sent_at))))::bigint
FROM surehop_outbox_sent WHERE message_id = :message_id

-- name: now
SELECT (1e6 * extract(epoch FROM statement_timestamp()))::bigint

-- name: find_by_name
-- It reads the whole table. A parked row's properties may be no JSON, so they are searched as text.
SELECT id FROM surehop_outbox
WHERE message_id = :name OR ordering_key = :name OR timer_key = :name
    OR strpos(properties, 'correlation_id') > 0 AND strpos(properties, :quoted) > 0
ORDER BY id LIMIT :limit
