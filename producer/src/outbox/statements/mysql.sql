-- What an application does to the outbox, on MySQL and MariaDB.
-- A timer has a `delay` from now or a `due_at` from the Unix epoch, in microseconds.

-- name: enqueue
INSERT INTO surehop_outbox (exchange, routing_key, body, message_id, content_type, headers,
                            properties, mandatory, ordering_key, timer_key, deliver_at)
VALUES
-- repeat ,
    (:exchange, :routing_key, :body, :message_id, :content_type, :headers,
     :properties, :mandatory, :ordering_key, :timer_key,
     COALESCE(UTC_TIMESTAMP(6) + INTERVAL (:delay) MICROSECOND,
              TIMESTAMP '1970-01-01 00:00:00' + INTERVAL (:due_at) MICROSECOND))
-- end

-- name: find_timers_by_id
-- Changing rows by a secondary index locks its gaps, and then two transactions that each cancel and
-- enqueue deadlock. So timers are first found without locks, and then changed by their primary key.
SELECT id FROM surehop_outbox FORCE INDEX (by_timer_id)
WHERE timer_id = :timer AND state = 'pending' AND deliver_at IS NOT NULL

-- name: find_timers_by_key
SELECT id FROM surehop_outbox FORCE INDEX (by_timer_key)
WHERE timer_key = :timer AND state = 'pending' AND deliver_at IS NOT NULL

-- name: cancel_found
DELETE surehop_outbox FROM surehop_outbox FORCE INDEX (PRIMARY)
WHERE id IN (:ids) AND state = 'pending' AND deliver_at IS NOT NULL

-- name: reschedule_found
UPDATE surehop_outbox FORCE INDEX (PRIMARY)
SET deliver_at = COALESCE(UTC_TIMESTAMP(6) + INTERVAL (:delay) MICROSECOND,
                          TIMESTAMP '1970-01-01 00:00:00' + INTERVAL (:due_at) MICROSECOND)
WHERE id IN (:ids) AND state = 'pending' AND deliver_at IS NOT NULL

-- name: lock_found
SELECT id FROM surehop_outbox FORCE INDEX (PRIMARY)
WHERE id IN (:ids) AND state = 'pending' AND deliver_at IS NOT NULL
FOR UPDATE
