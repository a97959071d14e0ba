-- What an application does to the outbox, on SQLite.
-- A timer has a `delay` from now or a `due_at` from the Unix epoch, in microseconds.
-- SQLite's clock drops the part of a millisecond, so a time is rounded up and gets one more.
-- `+state` keeps the planner, which has no statistics, from choosing the state's index.
--
-- The state of a row and its `timer_key` say how far a timer has come:
--   a waiting timer                      'pending', with a `deliver_at`
--   a due timer that waits behind its    'held', with a `timer_key`. The relay gives it the empty key
--   ordering key                         if it had none, so that key names no such timer.
--   a claimed timer                      any other row. The relay may be sending it.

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
-- Each line has an index of its own.
DELETE FROM surehop_outbox
WHERE message_id = :timer AND +state = 'pending' AND deliver_at IS NOT NULL
    OR message_id = :timer AND state = 'held' AND timer_key IS NOT NULL

-- name: cancel_by_key
DELETE FROM surehop_outbox
WHERE timer_key = :timer
    AND (+state = 'pending' AND deliver_at IS NOT NULL OR +state = 'held' AND timer_key <> '')

-- name: reschedule_by_id
UPDATE surehop_outbox
SET deliver_at = strftime('%Y-%m-%d %H:%M:%f', (1999 + COALESCE(
    CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000 + :delay,
    :due_at) + COALESCE(due - first_due, 0)) / 1000 / 1000.0, 'unixepoch')
FROM (SELECT min(due) AS first_due FROM surehop_outbox
      WHERE message_id = :timer AND +state = 'pending' AND deliver_at IS NOT NULL)
WHERE message_id = :timer AND +state = 'pending' AND deliver_at IS NOT NULL

-- name: reschedule_by_key
UPDATE surehop_outbox
SET deliver_at = strftime('%Y-%m-%d %H:%M:%f', (1999 + COALESCE(
    CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000 + :delay,
    :due_at) + COALESCE(due - first_due, 0)) / 1000 / 1000.0, 'unixepoch')
FROM (SELECT min(due) AS first_due FROM surehop_outbox
      WHERE timer_key = :timer AND +state = 'pending' AND deliver_at IS NOT NULL)
WHERE timer_key = :timer AND +state = 'pending' AND deliver_at IS NOT NULL

-- name: shift_by_id
UPDATE surehop_outbox
SET deliver_at = strftime('%Y-%m-%d %H:%M:%f', max(0, due + :span + 999) / 1000 / 1000.0, 'unixepoch')
WHERE message_id = :timer AND +state = 'pending' AND deliver_at IS NOT NULL AND due IS NOT NULL

-- name: shift_by_key
UPDATE surehop_outbox
SET deliver_at = strftime('%Y-%m-%d %H:%M:%f', max(0, due + :span + 999) / 1000 / 1000.0, 'unixepoch')
WHERE timer_key = :timer AND +state = 'pending' AND deliver_at IS NOT NULL AND due IS NOT NULL

-- name: find_fired
SELECT id FROM surehop_outbox_fired WHERE timer_key = :timer LIMIT 1

-- name: insert_or_lock_keyed
INSERT INTO surehop_outbox (id, exchange, routing_key, body, message_id, content_type, headers,
                            properties, mandatory, ordering_key, timer_key, created_at, deliver_at)
VALUES (:id, :exchange, :routing_key, :body, :message_id, :content_type, :headers,
    :properties, :mandatory, :ordering_key, :timer_key,
    CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000,
    strftime('%Y-%m-%d %H:%M:%f', (1999 + COALESCE(
        CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000 + :delay,
        :due_at)) / 1000 / 1000.0, 'unixepoch'))
ON CONFLICT (id) DO NOTHING

-- name: find_other_keyed
SELECT id FROM surehop_outbox
WHERE timer_key = :timer_key AND +id < 0 AND id <> :id AND exchange = :exchange AND routing_key = :routing_key

-- name: replace_keyed
-- Without a longest wait, the time stays.
UPDATE surehop_outbox
SET exchange = :exchange, routing_key = :routing_key, body = :body, message_id = :message_id,
    content_type = :content_type, headers = :headers, properties = :properties,
    mandatory = :mandatory, ordering_key = :ordering_key, attempts = 0,
    deliver_at = COALESCE(min(
    strftime('%Y-%m-%d %H:%M:%f', (1999 + COALESCE(
        CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000 + :delay,
        :due_at)) / 1000 / 1000.0, 'unixepoch'),
    strftime('%Y-%m-%d %H:%M:%f', (1999 + created_at + :longest_wait) / 1000 / 1000.0, 'unixepoch')), deliver_at)
WHERE id = :id AND timer_key = :timer_key
    AND due > CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000 - 1000000

-- name: keep_keyed
UPDATE surehop_outbox SET attempts = 0 WHERE id = :id AND timer_key = :timer_key
    AND due > CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000 - 1000000

-- name: copy_keyed
INSERT INTO surehop_outbox (exchange, routing_key, body, message_id, content_type, headers,
                            properties, mandatory, ordering_key, timer_key, created_at, deliver_at)
SELECT exchange, routing_key, body, message_id, content_type, headers,
       properties, mandatory, ordering_key, timer_key, created_at, deliver_at
FROM surehop_outbox WHERE id = :id

-- name: delete_keyed
DELETE FROM surehop_outbox WHERE id = :id

-- name: find_same_schedule
-- A change by hand leaves the hash as it was. This is a write, as a transaction that began with a read
-- would fail at its first write if another had come between.
UPDATE surehop_outbox_schedules SET name = name WHERE name = :name AND whole_hash = :whole_hash
    AND COALESCE(cron, '') = COALESCE(:cron, '') AND zone = :zone
    AND COALESCE(every_ms, 0) = COALESCE(:every_ms, 0) AND catch_up = :catch_up
    AND exchange = :exchange AND routing_key = :routing_key AND body = :body
RETURNING id

-- name: set_schedule
-- A new timing counts from now. With the old one, an occurrence that is overdue is still sent.
INSERT INTO surehop_outbox_schedules AS old (
    name, cron, zone, every_ms, catch_up, exchange, routing_key, body, content_type, headers,
    properties, mandatory, ordering_key, timing_hash, whole_hash, timed_since, done_until, look_at)
VALUES (
    :name, :cron, :zone, :every_ms, :catch_up, :exchange, :routing_key, :body, :content_type, :headers,
    :properties, :mandatory, :ordering_key, :timing_hash, :whole_hash,
    CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000,
    CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000,
    CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)
ON CONFLICT (name) DO UPDATE SET
    timed_since = CASE WHEN old.timing_hash = excluded.timing_hash
        THEN old.timed_since ELSE excluded.timed_since END,
    done_until = CASE WHEN old.timing_hash = excluded.timing_hash
        THEN old.done_until ELSE max(old.done_until, excluded.done_until) END,
    timing_hash = excluded.timing_hash, look_at = excluded.look_at, version = old.version + 1,
    cron = excluded.cron, zone = excluded.zone, every_ms = excluded.every_ms,
    catch_up = excluded.catch_up, exchange = excluded.exchange, routing_key = excluded.routing_key,
    body = excluded.body, content_type = excluded.content_type, headers = excluded.headers,
    properties = excluded.properties, mandatory = excluded.mandatory, ordering_key = excluded.ordering_key,
    whole_hash = excluded.whole_hash

-- name: pause_schedule
UPDATE surehop_outbox_schedules SET paused = 1, version = version + 1 WHERE name = :name

-- name: resume_schedule
UPDATE surehop_outbox_schedules
SET done_until = CASE WHEN NOT paused THEN done_until ELSE max(done_until,
        CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000) END,
    paused = 0, look_at = 0, version = version + 1
WHERE name = :name

-- name: run_schedule
UPDATE surehop_outbox_schedules
SET run_at = CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000,
    look_at = 0, version = version + 1
WHERE name = :name

-- name: remove_schedule
DELETE FROM surehop_outbox_schedules WHERE name = :name
