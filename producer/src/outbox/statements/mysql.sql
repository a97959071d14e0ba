-- What an application does to the outbox, on MySQL and MariaDB.
-- A timer has a `delay` from now or a `due_at` from the Unix epoch, in microseconds.
--
-- The state of a row and its `timer_key` say how far a timer has come:
--   a waiting timer                      'pending', with a `deliver_at`
--   a due timer that waits behind its    'held', with a `timer_key`. The relay gives it the empty key
--   ordering key                         if it had none, so that key names no such timer.
--   a claimed timer                      any other row. The relay may be sending it.

-- name: enqueue
-- By default, a row whose time seems to be a local one would be parked.
INSERT INTO surehop_outbox (exchange, routing_key, body, message_id, content_type, headers,
                            properties, mandatory, ordering_key, timer_key, state, last_error, deliver_at)
VALUES
-- repeat ,
    (:exchange, :routing_key, :body, :message_id, :content_type, :headers,
     :properties, :mandatory, :ordering_key, :timer_key, 'pending', NULL,
     COALESCE(UTC_TIMESTAMP(6) + INTERVAL (:delay) MICROSECOND,
              TIMESTAMP '1970-01-01 00:00:00' + INTERVAL (:due_at) MICROSECOND))
-- end

-- name: find_waiting_by_id
-- Changing rows by a secondary index locks its gaps, and then two transactions that each cancel and
-- enqueue deadlock. So timers are first found without locks, and then changed by their primary key.
SELECT id FROM surehop_outbox FORCE INDEX (by_timer_id)
WHERE timer_id = :timer AND state = 'pending' AND deliver_at IS NOT NULL

-- name: find_waiting_by_key
SELECT id FROM surehop_outbox FORCE INDEX (by_timer_key)
WHERE timer_key = :timer AND state = 'pending' AND deliver_at IS NOT NULL

-- name: find_cancellable_by_id
SELECT id FROM surehop_outbox FORCE INDEX (by_timer_id)
WHERE timer_id = :timer AND state = 'pending' AND deliver_at IS NOT NULL
UNION ALL
SELECT id FROM surehop_outbox FORCE INDEX (by_timer_id)
WHERE timer_id IS NULL AND due_timer_id = :timer

-- name: find_cancellable_by_key
SELECT id FROM surehop_outbox FORCE INDEX (by_timer_key)
WHERE timer_key = :timer
    AND (state = 'pending' AND deliver_at IS NOT NULL OR state = 'held' AND timer_key <> '')

-- name: take_turn_at_fences
-- The `CASE` only makes the server draw the number after the wait.
SELECT CASE WHEN GET_LOCK(:lock, 2) < 0 THEN NULL
    ELSE -4611686018427387904 - 2 * CAST(UUID_SHORT() % (1 << 56) AS SIGNED) END AS id

-- name: put_up_fences
INSERT INTO surehop_outbox (id, exchange, routing_key, body, state, deliver_at, message_id, timer_key)
VALUES (:below_id, '', '', '', 'parked', UTC_TIMESTAMP(6), LEFT(CONVERT(:below USING utf8mb4), 255), :below),
       (:above_id, '', '', '', 'parked', UTC_TIMESTAMP(6), LEFT(CONVERT(:above USING utf8mb4), 255), :above)

-- name: take_fences_down
-- With `IN`, the server scans a short table, and locks all of it.
DELETE surehop_outbox FROM (SELECT :below_id AS id UNION ALL SELECT :above_id) AS fences
STRAIGHT_JOIN surehop_outbox FORCE INDEX (PRIMARY) ON surehop_outbox.id = fences.id

-- name: find_newer_by_id
-- To wait for the relay while it has the index's lock would be a deadlock.
SELECT id FROM surehop_outbox FORCE INDEX (by_timer_id)
WHERE timer_id = :timer AND state = 'pending' FOR UPDATE SKIP LOCKED

-- name: find_newer_by_key
SELECT id FROM surehop_outbox FORCE INDEX (by_timer_key)
WHERE timer_key = :timer AND (state = 'pending' AND deliver_at IS NOT NULL OR :cancels AND state = 'held')
FOR UPDATE SKIP LOCKED

-- name: cancel_found
-- The name is checked again, as a keyed timer's row may hold another message by now.
DELETE surehop_outbox FROM surehop_outbox FORCE INDEX (PRIMARY)
WHERE id IN (:ids) AND (CAST(message_id AS BINARY) = :timer OR timer_key = :timer)
    AND (state = 'pending' AND deliver_at IS NOT NULL OR state = 'held' AND timer_key IS NOT NULL)

-- name: reschedule_found
UPDATE surehop_outbox FORCE INDEX (PRIMARY)
SET deliver_at = COALESCE(UTC_TIMESTAMP(6) + INTERVAL (:delay) MICROSECOND,
                          TIMESTAMP '1970-01-01 00:00:00' + INTERVAL (:due_at) MICROSECOND)
    + INTERVAL (TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', deliver_at) - :first) MICROSECOND
WHERE id IN (:ids) AND state = 'pending' AND deliver_at IS NOT NULL
    AND (timer_id = :timer OR timer_key = :timer)

-- name: lock_found
SELECT COALESCE(TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', deliver_at), 0) AS id
FROM surehop_outbox FORCE INDEX (PRIMARY)
WHERE surehop_outbox.id IN (:ids) AND (CAST(message_id AS BINARY) = :timer OR timer_key = :timer)
    AND (state = 'pending' AND deliver_at IS NOT NULL
        OR :cancels AND state = 'held' AND timer_key IS NOT NULL)
FOR UPDATE

-- name: shift_found
UPDATE surehop_outbox FORCE INDEX (PRIMARY)
SET deliver_at = deliver_at + INTERVAL (:span) MICROSECOND
WHERE id IN (:ids) AND state = 'pending' AND deliver_at IS NOT NULL
    AND (timer_id = :timer OR timer_key = :timer)

-- name: take_turn
-- A row that this transaction can see outlives any rollback, so then it needs no turn. The wait is
-- short, as a call that was dropped halfway leaves the lock with its connection.
SELECT CASE WHEN EXISTS (SELECT 1 FROM surehop_outbox WHERE id = :id) THEN 0
    ELSE CAST(COALESCE(GET_LOCK(:lock, 2), 0) AS SIGNED) END AS id

-- name: end_turn
SELECT CAST(COALESCE(RELEASE_LOCK(:lock), 0) AS SIGNED) AS id

-- name: find_fired
SELECT id FROM surehop_outbox_fired WHERE timer_key = :timer LIMIT 1

-- name: insert_or_lock_keyed
-- A conflict changes something, or some clients would count it as they count an insert.
INSERT INTO surehop_outbox (id, exchange, routing_key, body, message_id, content_type, headers,
                            properties, mandatory, ordering_key, timer_key, state, last_error,
                            created_at, deliver_at)
VALUES (:id, :exchange, :routing_key, :body, :message_id, :content_type, :headers,
    :properties, :mandatory, :ordering_key, :timer_key, 'pending', NULL,
    UTC_TIMESTAMP(6),
    COALESCE(UTC_TIMESTAMP(6) + INTERVAL (:delay) MICROSECOND,
             TIMESTAMP '1970-01-01 00:00:00' + INTERVAL (:due_at) MICROSECOND))
ON DUPLICATE KEY UPDATE attempts = attempts + 1

-- name: find_other_keyed
SELECT id FROM surehop_outbox FORCE INDEX (by_timer_key)
WHERE timer_key = :timer_key AND id < 0 AND id <> :id
    AND CAST(exchange AS BINARY) = :exchange AND CAST(routing_key AS BINARY) = :routing_key

-- name: replace_keyed
-- Without a longest wait, the time stays.
UPDATE surehop_outbox
SET exchange = :exchange, routing_key = :routing_key, body = :body, message_id = :message_id,
    content_type = :content_type, headers = :headers, properties = :properties,
    mandatory = :mandatory, ordering_key = :ordering_key, attempts = 0,
    deliver_at = COALESCE(LEAST(
    COALESCE(UTC_TIMESTAMP(6) + INTERVAL (:delay) MICROSECOND,
             TIMESTAMP '1970-01-01 00:00:00' + INTERVAL (:due_at) MICROSECOND),
    created_at + INTERVAL (:longest_wait) MICROSECOND), deliver_at)
WHERE id = :id AND timer_key = :timer_key
    AND deliver_at > UTC_TIMESTAMP(6) - INTERVAL 1 SECOND

-- name: keep_keyed
UPDATE surehop_outbox SET attempts = 0 WHERE id = :id AND timer_key = :timer_key
    AND deliver_at > UTC_TIMESTAMP(6) - INTERVAL 1 SECOND

-- name: copy_keyed
INSERT INTO surehop_outbox (exchange, routing_key, body, message_id, content_type, headers,
                            properties, mandatory, ordering_key, timer_key, state, last_error,
                            created_at, deliver_at)
SELECT exchange, routing_key, body, message_id, content_type, headers,
       properties, mandatory, ordering_key, timer_key, state, last_error, created_at, deliver_at
FROM surehop_outbox WHERE id = :id

-- name: delete_keyed
DELETE FROM surehop_outbox WHERE id = :id

-- name: find_same_schedule
-- A change by hand leaves the hash as it was.
SELECT id FROM surehop_outbox_schedules WHERE name = :name AND whole_hash = :whole_hash
    AND COALESCE(cron, '') = COALESCE(:cron, '') AND zone = :zone
    AND COALESCE(every_ms, 0) = COALESCE(:every_ms, 0) AND catch_up = :catch_up
    AND exchange = :exchange AND routing_key = :routing_key AND body = :body

-- name: set_schedule
-- A new timing counts from now. With the old one, an occurrence that is overdue is still sent.
INSERT INTO surehop_outbox_schedules (
    name, cron, zone, every_ms, catch_up, exchange, routing_key, body, content_type, headers,
    properties, mandatory, ordering_key, timing_hash, whole_hash, timed_since, done_until, look_at)
VALUES (
    :name, :cron, :zone, :every_ms, :catch_up, :exchange, :routing_key, :body, :content_type, :headers,
    :properties, :mandatory, :ordering_key, :timing_hash, :whole_hash,
    TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6)),
    TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6)),
    TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6)))
ON DUPLICATE KEY UPDATE
    timed_since = CASE WHEN timing_hash = VALUES(timing_hash)
        THEN timed_since ELSE VALUES(timed_since) END,
    done_until = CASE WHEN timing_hash = VALUES(timing_hash)
        THEN done_until ELSE GREATEST(done_until, VALUES(done_until)) END,
    timing_hash = VALUES(timing_hash), look_at = VALUES(look_at), version = version + 1,
    cron = VALUES(cron), zone = VALUES(zone), every_ms = VALUES(every_ms),
    catch_up = VALUES(catch_up), exchange = VALUES(exchange), routing_key = VALUES(routing_key),
    body = VALUES(body), content_type = VALUES(content_type), headers = VALUES(headers),
    properties = VALUES(properties), mandatory = VALUES(mandatory), ordering_key = VALUES(ordering_key),
    whole_hash = VALUES(whole_hash)

-- name: pause_schedule
UPDATE surehop_outbox_schedules SET paused = TRUE, version = version + 1 WHERE name = :name

-- name: resume_schedule
UPDATE surehop_outbox_schedules
SET done_until = CASE WHEN NOT paused THEN done_until ELSE GREATEST(done_until,
        TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6))) END,
    paused = FALSE, look_at = 0, version = version + 1
WHERE name = :name

-- name: run_schedule
UPDATE surehop_outbox_schedules
SET run_at = TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6)),
    look_at = 0, version = version + 1
WHERE name = :name

-- name: remove_schedule
DELETE FROM surehop_outbox_schedules WHERE name = :name
