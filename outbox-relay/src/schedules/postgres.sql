-- Schedules, on PostgreSQL. Times are microseconds since the Unix epoch.

-- name: look
-- The time, the first look that is wanted, the first that lies ahead, and the database's name.
SELECT (1e6 * extract(epoch FROM statement_timestamp()))::bigint,
    (SELECT MIN(look_at) FROM surehop_outbox_schedules),
    (SELECT MIN(look_at) FROM surehop_outbox_schedules
     WHERE look_at > (1e6 * extract(epoch FROM statement_timestamp()))::bigint),
    current_database()::text

-- name: list_due
-- It skips those that an application's open transaction has changed.
SELECT id, version, name, cron, zone, every_ms, catch_up, paused::int, run_at, last_run,
    timed_since, done_until, octet_length(body)::bigint + COALESCE(octet_length(headers), 0)
FROM surehop_outbox_schedules
WHERE look_at <= :now ORDER BY look_at LIMIT :limit FOR UPDATE SKIP LOCKED

-- name: carry_out
-- A change is [id, version, done_until, look_at, last_run, keeps_request], and a message is
-- [id, the ending of its id]. A schedule that is locked, or has another version by now, is left as it is.
WITH moved AS (
    UPDATE surehop_outbox_schedules AS moving
    SET version = :new_version, done_until = (plan->>2)::bigint, look_at = (plan->>3)::bigint,
        last_run = greatest(last_run, (plan->>4)::bigint),
        run_at = CASE WHEN plan->>5 = '1' THEN run_at END
    FROM jsonb_array_elements(:changes) AS plan
    WHERE moving.id = (plan->>0)::bigint AND moving.version = (plan->>1)::bigint
        AND moving.id IN (SELECT id FROM surehop_outbox_schedules
                          WHERE id IN (:ids) FOR UPDATE SKIP LOCKED)
    RETURNING moving.*)
INSERT INTO surehop_outbox (exchange, routing_key, body, content_type, headers, properties,
                            mandatory, ordering_key, message_id)
SELECT exchange, routing_key, body, content_type, headers, properties, mandatory, ordering_key,
    'schedule:' || name || '@' || (message->>1)
FROM jsonb_array_elements(:messages) WITH ORDINALITY AS due (message, place)
JOIN moved ON moved.id = (message->>0)::bigint
ORDER BY place

-- name: list
SELECT id, version, name, cron, zone, every_ms, catch_up, paused::int, run_at, last_run,
    timed_since, done_until, exchange, routing_key
FROM surehop_outbox_schedules WHERE name >= :from ORDER BY name LIMIT :limit

-- name: lag
-- A change sets `look_at` to zero, so the time of that change counts then.
SELECT (1e6 * extract(epoch FROM statement_timestamp()))::bigint
    - MIN(greatest(look_at, done_until, COALESCE(run_at, 0)))
FROM surehop_outbox_schedules
WHERE look_at <= (1e6 * extract(epoch FROM statement_timestamp()))::bigint

-- name: load_message
-- In the columns of the outbox's `load`.
SELECT id, 0, mandatory::int, exchange, routing_key, name, content_type, ordering_key, NULL,
    headers, properties, body
FROM surehop_outbox_schedules WHERE name = :name

-- name: list_from_files
SELECT name FROM surehop_outbox_schedules WHERE from_file ORDER BY name

-- name: mark_as_from_file
UPDATE surehop_outbox_schedules SET from_file = TRUE WHERE name = :name AND NOT from_file

-- name: rename
UPDATE surehop_outbox_schedules SET name = :new_name, version = version + 1 WHERE name = :name
