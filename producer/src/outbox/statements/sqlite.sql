-- What an application does to the outbox, on SQLite.
-- A timer has a `delay` from now or a `due_at` from the Unix epoch, in microseconds.
-- SQLite's clock drops the part of a millisecond, so a time is rounded up and gets one more.
-- `+state` keeps the planner, which has no statistics, from choosing the state's index.

-- name: enqueue
INSERT INTO surehop_outbox (exchange, routing_key, body, message_id, content_type, headers,
                            properties, mandatory, ordering_key, timer_key, deliver_at)
VALUES
-- repeat ,
    (:exchange, :routing_key, :body, :message_id, :content_type, :headers,
     :properties, :mandatory, :ordering_key, :timer_key,
     strftime('%Y-%m-%d %H:%M:%f', (1999 + COALESCE(
         CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000 + :delay,
         :due_at)) / 1000 / 1000.0, 'unixepoch'))
-- end

-- name: cancel_by_id
DELETE FROM surehop_outbox
WHERE message_id = :timer AND +state = 'pending' AND deliver_at IS NOT NULL

-- name: cancel_by_key
DELETE FROM surehop_outbox
WHERE timer_key = :timer AND +state = 'pending' AND deliver_at IS NOT NULL

-- name: reschedule_by_id
UPDATE surehop_outbox
SET deliver_at = strftime('%Y-%m-%d %H:%M:%f', (1999 + COALESCE(
    CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000 + :delay,
    :due_at)) / 1000 / 1000.0, 'unixepoch')
WHERE message_id = :timer AND +state = 'pending' AND deliver_at IS NOT NULL

-- name: reschedule_by_key
UPDATE surehop_outbox
SET deliver_at = strftime('%Y-%m-%d %H:%M:%f', (1999 + COALESCE(
    CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000 + :delay,
    :due_at)) / 1000 / 1000.0, 'unixepoch')
WHERE timer_key = :timer AND +state = 'pending' AND deliver_at IS NOT NULL
