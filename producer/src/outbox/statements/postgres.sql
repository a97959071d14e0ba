-- What an application does to the outbox, on PostgreSQL.
-- A timer has a `delay` from now or a `due_at` from the Unix epoch, in microseconds.

-- name: enqueue
INSERT INTO surehop_outbox (exchange, routing_key, body, message_id, content_type, headers,
                            properties, mandatory, ordering_key, timer_key, deliver_at)
VALUES
-- repeat ,
    (:exchange, :routing_key, :body, :message_id, :content_type, :headers,
     :properties, :mandatory, :ordering_key, :timer_key,
     COALESCE(statement_timestamp() + :delay * interval '1 microsecond',
              timestamptz 'epoch' + :due_at * interval '1 microsecond'))
-- end

-- name: enqueue_and_notify
WITH enqueued AS (
INSERT INTO surehop_outbox (exchange, routing_key, body, message_id, content_type, headers,
                            properties, mandatory, ordering_key, timer_key, deliver_at)
VALUES
-- repeat ,
    (:exchange, :routing_key, :body, :message_id, :content_type, :headers,
     :properties, :mandatory, :ordering_key, :timer_key,
     COALESCE(statement_timestamp() + :delay * interval '1 microsecond',
              timestamptz 'epoch' + :due_at * interval '1 microsecond'))
-- end
) SELECT pg_notify('surehop_outbox', '')

-- name: cancel_by_id
DELETE FROM surehop_outbox
WHERE message_id = :timer AND state = 'pending' AND deliver_at IS NOT NULL

-- name: cancel_by_key
DELETE FROM surehop_outbox
WHERE timer_key = :timer AND state = 'pending' AND deliver_at IS NOT NULL

-- name: reschedule_by_id
UPDATE surehop_outbox
SET deliver_at = COALESCE(statement_timestamp() + :delay * interval '1 microsecond',
                          timestamptz 'epoch' + :due_at * interval '1 microsecond')
WHERE message_id = :timer AND state = 'pending' AND deliver_at IS NOT NULL

-- name: reschedule_by_key
UPDATE surehop_outbox
SET deliver_at = COALESCE(statement_timestamp() + :delay * interval '1 microsecond',
                          timestamptz 'epoch' + :due_at * interval '1 microsecond')
WHERE timer_key = :timer AND state = 'pending' AND deliver_at IS NOT NULL
