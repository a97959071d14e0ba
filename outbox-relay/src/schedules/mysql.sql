-- Schedules, on MySQL and MariaDB. Times are microseconds since the Unix epoch.

-- name: look
-- The time, the first look that is wanted, the first that lies ahead, and the database's name.
SELECT TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6)),
    (SELECT MIN(look_at) FROM surehop_outbox_schedules),
    (SELECT MIN(look_at) FROM surehop_outbox_schedules
     WHERE look_at > TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6))),
    DATABASE()

-- name: list_due
-- It skips those that an application's open transaction has changed.
SELECT id, version, name, cron, zone, every_ms, catch_up, paused, run_at, last_run,
    timed_since, done_until, octet_length(body) + COALESCE(octet_length(headers), 0)
FROM surehop_outbox_schedules FORCE INDEX (by_look)
WHERE look_at <= :now ORDER BY look_at LIMIT :limit FOR UPDATE SKIP LOCKED

-- name: carry_out
-- A change is [id, version, done_until, look_at, last_run, keeps_request], and a message is
-- [id, the ending of its id]. A schedule that is locked, or has another version by now, is left
-- as it is. The `LIMIT` keeps the server from merging that query into the join.
START TRANSACTION;
UPDATE JSON_TABLE(:changes, '$[*]' COLUMNS (
    id BIGINT PATH '$[0]', version BIGINT PATH '$[1]', done_until BIGINT PATH '$[2]',
    look_at BIGINT PATH '$[3]', last_run BIGINT PATH '$[4]', keeps_request INT PATH '$[5]')) AS plan
STRAIGHT_JOIN (SELECT id FROM surehop_outbox_schedules FORCE INDEX (PRIMARY)
    WHERE id IN (:ids) LIMIT 1000 FOR UPDATE SKIP LOCKED) AS free ON free.id = plan.id
STRAIGHT_JOIN surehop_outbox_schedules AS moving FORCE INDEX (PRIMARY) ON moving.id = free.id
SET moving.version = :new_version, moving.done_until = plan.done_until,
    moving.look_at = NULLIF(plan.look_at, 0),
    moving.last_run = NULLIF(GREATEST(COALESCE(moving.last_run, 0), COALESCE(plan.last_run, 0)), 0),
    moving.run_at = IF(plan.keeps_request, moving.run_at, NULL)
WHERE moving.version = plan.version;
INSERT INTO surehop_outbox (exchange, routing_key, body, content_type, headers, properties,
                            mandatory, ordering_key, message_id)
SELECT exchange, routing_key, body, content_type, headers, properties, mandatory, ordering_key,
    CONCAT('schedule:', CONVERT(name USING utf8mb4), '@', due.ending)
FROM JSON_TABLE(:messages, '$[*]' COLUMNS (
    place FOR ORDINALITY, id BIGINT PATH '$[0]', ending VARCHAR(64) CHARACTER SET ascii PATH '$[1]')) AS due
STRAIGHT_JOIN surehop_outbox_schedules AS moved FORCE INDEX (PRIMARY) ON moved.id = due.id
WHERE moved.version = :new_version
ORDER BY due.place;
COMMIT

-- name: list
SELECT id, version, name, cron, zone, every_ms, catch_up, paused, run_at, last_run,
    timed_since, done_until, exchange, routing_key
FROM surehop_outbox_schedules WHERE name >= :from ORDER BY name LIMIT :limit

-- name: lag
-- A change sets `look_at` to zero, so the time of that change counts then.
SELECT TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6))
    - MIN(GREATEST(look_at, done_until, COALESCE(run_at, 0)))
FROM surehop_outbox_schedules
WHERE look_at <= TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6))

-- name: load_message
-- In the columns of the outbox's `load`.
SELECT id, 0, mandatory, exchange, routing_key, name, content_type, ordering_key, NULL,
    headers, properties, body
FROM surehop_outbox_schedules WHERE name = :name

-- name: list_from_files
SELECT name FROM surehop_outbox_schedules WHERE from_file ORDER BY name

-- name: mark_as_from_file
UPDATE surehop_outbox_schedules SET from_file = TRUE WHERE name = :name AND NOT from_file

-- name: rename
UPDATE surehop_outbox_schedules SET name = :new_name, version = version + 1 WHERE name = :name
