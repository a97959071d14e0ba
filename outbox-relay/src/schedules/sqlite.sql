-- Schedules, on SQLite. Times are microseconds since the Unix epoch.

-- name: look
-- The time, the first look that is wanted, the first that lies ahead, and the database's name.
SELECT CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000,
    (SELECT MIN(look_at) FROM surehop_outbox_schedules),
    (SELECT MIN(look_at) FROM surehop_outbox_schedules
     WHERE look_at > CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000),
    (SELECT file FROM pragma_database_list WHERE name = 'main')

-- name: list_due
-- SQLite keeps text in a column of numbers, and one such row must not fail the query.
SELECT id, CAST(version AS INTEGER), CAST(name AS TEXT), CAST(cron AS TEXT), CAST(zone AS TEXT),
    CAST(every_ms AS INTEGER), CAST(catch_up AS INTEGER), CASE WHEN paused THEN 1 ELSE 0 END,
    CAST(run_at AS INTEGER), CAST(last_run AS INTEGER), CAST(timed_since AS INTEGER),
    CAST(done_until AS INTEGER), octet_length(body) + COALESCE(octet_length(headers), 0)
FROM surehop_outbox_schedules
WHERE look_at <= :now ORDER BY look_at LIMIT :limit

-- name: carry_out
-- A change is [id, version, done_until, look_at, last_run, keeps_request], and a message is
-- [id, the ending of its id]. A schedule that has another version by now is left as it is.
BEGIN IMMEDIATE;
UPDATE surehop_outbox_schedules AS moving
SET version = :new_version, done_until = change.value->>2, look_at = change.value->>3,
    last_run = NULLIF(max(COALESCE(last_run, 0), COALESCE(change.value->>4, 0)), 0),
    run_at = CASE WHEN change.value->>5 THEN run_at END
FROM json_each(:changes) AS change
WHERE moving.id = change.value->>0 AND CAST(moving.version AS INTEGER) = change.value->>1;
INSERT INTO surehop_outbox (exchange, routing_key, body, content_type, headers, properties,
                            mandatory, ordering_key, message_id)
SELECT exchange, routing_key, body, content_type, headers, properties, mandatory, ordering_key,
    'schedule:' || name || '@' || (due.value->>1)
FROM json_each(:messages) AS due CROSS JOIN surehop_outbox_schedules AS moved
WHERE moved.id = due.value->>0 AND moved.version = :new_version
ORDER BY due.key;
COMMIT

-- name: list
-- SQLite keeps text in a column of numbers, and one such row must not fail the query.
SELECT id, CAST(version AS INTEGER), CAST(name AS TEXT), CAST(cron AS TEXT), CAST(zone AS TEXT),
    CAST(every_ms AS INTEGER), CAST(catch_up AS INTEGER), CASE WHEN paused THEN 1 ELSE 0 END,
    CAST(run_at AS INTEGER), CAST(last_run AS INTEGER), CAST(timed_since AS INTEGER),
    CAST(done_until AS INTEGER), exchange, routing_key
FROM surehop_outbox_schedules WHERE name >= :from ORDER BY name LIMIT :limit

-- name: lag
-- A change sets `look_at` to zero, so the time of that change counts then.
SELECT CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000
    - MIN(max(look_at, done_until, COALESCE(run_at, 0)))
FROM surehop_outbox_schedules
WHERE look_at <= CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000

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
