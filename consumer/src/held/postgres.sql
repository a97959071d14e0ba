-- Held keys, on PostgreSQL. Times are microseconds since the Unix epoch.
-- A key's first row is asked for as a range, in an order that only the index `_key` gives. The table
-- is mostly empty, and a plan that is made then would take any index and read all of a queue's rows.

-- name: find_held
SELECT key FROM (VALUES
-- repeat ,
    ((:queue)::bigint, (:key)::bigint)
-- end
) AS asked (queue, key)
WHERE (SELECT id FROM surehop_inbox_held
       WHERE queue_hash = asked.queue AND key_hash BETWEEN asked.key AND asked.key
       ORDER BY key_hash, id LIMIT 1) IS NOT NULL

-- name: append
INSERT INTO surehop_inbox_held (queue_hash, key_hash, copy_hash, envelope, body, held_at, state, due_at,
    retries, postponed_at, vhost, queue, ordering_key, message_id, reason)
VALUES
-- repeat ,
    (:queue, :key, :copy, :envelope, :body, (1e6 * extract(epoch FROM statement_timestamp()))::bigint,
     :state, (1e6 * extract(epoch FROM statement_timestamp()))::bigint + :wait,
     :retries, :postponed_at, :vhost, :queue_name, :key_text, :message_id, :reason)
-- end
ON CONFLICT DO NOTHING

-- name: wake_head
-- Whoever adds or removes a row runs this afterwards, so one of two that race finds the new head.
UPDATE surehop_inbox_held
SET state = 'waiting', due_at = (1e6 * extract(epoch FROM statement_timestamp()))::bigint
WHERE state = 'behind' AND id = (
    SELECT id FROM surehop_inbox_held WHERE queue_hash = :queue AND key_hash BETWEEN :key AND :key
    ORDER BY key_hash, id LIMIT 1)

-- name: find_sleeping_heads
-- Those whose waker has crashed.
SELECT key_hash FROM surehop_inbox_held WHERE queue_hash = :queue
GROUP BY key_hash HAVING MIN(id) = MIN(CASE WHEN state = 'behind' THEN id END)

-- name: find_waiting_heads
SELECT key_hash, due_at - (1e6 * extract(epoch FROM statement_timestamp()))::bigint
FROM surehop_inbox_held AS head
WHERE queue_hash = :queue AND state = 'waiting' AND (reason IS NULL OR :with_failed = 1) AND id = (
    SELECT id FROM surehop_inbox_held
    WHERE queue_hash = :queue AND key_hash BETWEEN head.key_hash AND head.key_hash
    ORDER BY key_hash, id LIMIT 1)
ORDER BY due_at LIMIT :limit

-- name: load_head
SELECT id, envelope, body, retries, postponed_at, starts, CASE WHEN reason IS NULL THEN 0 ELSE 1 END::bigint
FROM surehop_inbox_held
WHERE queue_hash = :queue AND key_hash BETWEEN :key AND :key
ORDER BY key_hash, id LIMIT 1

-- name: is_head_due
-- Whether it runs, or only waits for a runner.
SELECT CASE WHEN state = 'behind' OR state = 'waiting' AND (runner IS NOT NULL
    OR due_at <= (1e6 * extract(epoch FROM statement_timestamp()))::bigint) THEN 1 ELSE 0 END::bigint
FROM surehop_inbox_held
WHERE queue_hash = :queue AND key_hash BETWEEN :key AND :key
ORDER BY key_hash, id LIMIT 1

-- name: take
UPDATE surehop_inbox_held
SET runner = :runner, starts = starts + 1, state = 'waiting',
    due_at = (1e6 * extract(epoch FROM statement_timestamp()))::bigint + :lease
WHERE id = :id AND (state = 'behind' OR state = 'waiting'
    AND due_at <= (1e6 * extract(epoch FROM statement_timestamp()))::bigint)

-- name: renew
UPDATE surehop_inbox_held SET due_at = (1e6 * extract(epoch FROM statement_timestamp()))::bigint + :lease
WHERE id = :id AND runner = :runner

-- name: put_back
UPDATE surehop_inbox_held
SET state = :state, due_at = (1e6 * extract(epoch FROM statement_timestamp()))::bigint + :wait,
    retries = :retries, postponed_at = :postponed_at, reason = COALESCE(:reason, reason),
    envelope = CASE WHEN LENGTH((:envelope)::bytea) > 0 THEN :envelope ELSE envelope END,
    runner = NULL, starts = 0
WHERE id = :id AND runner = :runner

-- name: finish
DELETE FROM surehop_inbox_held WHERE id = :id AND runner = :runner

-- name: count_own
SELECT COUNT(DISTINCT key_hash), COUNT(CASE WHEN state = 'parked' THEN 1 END), COUNT(*)
FROM surehop_inbox_held WHERE queue_hash = :queue

-- name: count_all
SELECT COUNT(DISTINCT key_hash), COUNT(CASE WHEN state = 'parked' THEN 1 END), COUNT(*), MIN(queue)
FROM surehop_inbox_held GROUP BY queue_hash ORDER BY 4

-- name: list
SELECT id, vhost, queue, ordering_key, message_id, reason, retries, held_at, due_at, (
    SELECT COUNT(*) FROM surehop_inbox_held
    WHERE queue_hash = head.queue_hash AND key_hash = head.key_hash)
FROM surehop_inbox_held AS head
WHERE id > :after AND (state = 'parked' OR state = 'waiting' AND :parked_only = 0)
    AND (:queue_name IS NULL OR queue = :queue_name) AND (:key IS NULL OR key_hash = :key)
    AND id = (SELECT id FROM surehop_inbox_held
              WHERE queue_hash = head.queue_hash AND key_hash BETWEEN head.key_hash AND head.key_hash
              ORDER BY key_hash, id LIMIT 1)
ORDER BY id LIMIT :limit

-- name: load
SELECT id, envelope, body, retries, postponed_at, starts, CASE WHEN reason IS NULL THEN 0 ELSE 1 END::bigint,
    queue_hash, key_hash
FROM surehop_inbox_held WHERE id = :id

-- name: replay
UPDATE surehop_inbox_held
SET state = 'waiting', retries = 0, postponed_at = NULL,
    due_at = (1e6 * extract(epoch FROM statement_timestamp()))::bigint
WHERE id = :id AND state = 'parked'

-- name: discard
DELETE FROM surehop_inbox_held WHERE id = :id AND state = 'parked'

-- name: add_queue
INSERT INTO surehop_inbox_held_queues (queue_hash, token) VALUES (:queue, :token)
ON CONFLICT DO NOTHING

-- name: load_queue
-- With the most bytes that one statement may have.
SELECT token, 1000000000::bigint FROM surehop_inbox_held_queues WHERE queue_hash = :queue

-- name: append_part
INSERT INTO surehop_inbox_held_parts (queue_hash, key_hash, copy_hash, number, bytes, held_at)
VALUES (:queue, :key, :copy, :number, :bytes, (1e6 * extract(epoch FROM statement_timestamp()))::bigint)
ON CONFLICT (queue_hash, key_hash, copy_hash, number) DO UPDATE SET held_at = excluded.held_at

-- name: load_parts
SELECT bytes FROM surehop_inbox_held JOIN surehop_inbox_held_parts USING (queue_hash, key_hash, copy_hash)
WHERE id = :id ORDER BY number

-- name: sweep_parts
-- Those whose row has gone, or has not come in ten minutes.
DELETE FROM surehop_inbox_held_parts
WHERE queue_hash = :queue AND held_at < (1e6 * extract(epoch FROM statement_timestamp()))::bigint - 600000000
    AND NOT EXISTS (
        SELECT 1 FROM surehop_inbox_held AS held
        WHERE held.queue_hash = :queue AND held.key_hash = surehop_inbox_held_parts.key_hash
            AND held.copy_hash = surehop_inbox_held_parts.copy_hash)
