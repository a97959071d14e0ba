-- The backfills, on PostgreSQL.

-- name: list
SELECT name, started_at, conditions, rate, state, key_range, rows_read, rows_sent, estimate, waits_for, problem
FROM surehop_outbox_backfills ORDER BY name

-- name: delete
DELETE FROM surehop_outbox_backfills WHERE name = :name

-- name: create
INSERT INTO surehop_outbox_backfills (name, started_at, conditions, rate, state, estimate, waits_for)
VALUES (:name, :started_at, :conditions, :rate, 'running', :estimate, :waits_for)

-- name: steer
UPDATE surehop_outbox_backfills SET state = :state, rate = :rate, marks = marks + 1
WHERE name = :name AND started_at = :started_at AND state <> 'done'

-- name: mark
UPDATE surehop_outbox_backfills SET marks = marks + 1 WHERE name = :name AND started_at = :started_at

-- name: note
UPDATE surehop_outbox_backfills SET waits_for = :waits_for, problem = :problem
WHERE name = :name AND started_at = :started_at

-- name: advance
UPDATE surehop_outbox_backfills
SET state = :state, key_range = :key_range, rows_read = rows_read + :read, rows_sent = rows_sent + :sent,
    marks = marks + 1, waits_for = NULL, problem = NULL
WHERE name = :name AND started_at = :started_at AND state = 'running' AND rows_read = :read_before

-- name: count_ahead
-- The rows that wait to be sent, and this backfill's parked ones, each up to a limit.
SELECT
    (SELECT COUNT(*) FROM (SELECT 1 AS one FROM surehop_outbox WHERE state = 'pending' AND deliver_at IS NULL LIMIT :most) AS ready)
    + (SELECT COUNT(*) FROM (SELECT 1 AS one FROM surehop_outbox WHERE state = 'retrying' AND deliver_at IS NOT NULL LIMIT :most) AS retrying)
    + (SELECT COUNT(*) FROM (SELECT 1 AS one FROM surehop_outbox WHERE state = 'deferred' LIMIT :most) AS waiting),
    (SELECT COUNT(*) FROM (SELECT 1 AS one FROM surehop_outbox WHERE state = 'parked' AND message_id LIKE :own LIMIT :most) AS parked)

-- name: why_unsent
-- Why one of this backfill's rows has failed.
SELECT COALESCE(
    (SELECT last_error FROM surehop_outbox WHERE state = 'parked' AND message_id LIKE :own LIMIT 1),
    (SELECT last_error FROM surehop_outbox
     WHERE state = 'retrying' AND deliver_at IS NOT NULL AND message_id LIKE :own LIMIT 1))
