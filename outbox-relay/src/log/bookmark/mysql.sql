-- How far the log was read, on MySQL and MariaDB.
-- Times are in microseconds. `token` is that of the lease whose holder reads the log.

-- name: load
SELECT origin, captured, resume_at, last_change,
    TIMESTAMPDIFF(MICROSECOND, read_up_to, UTC_TIMESTAMP(6)),
    stopped
FROM surehop_outbox_log WHERE id = 1

-- name: create
INSERT INTO surehop_outbox_log (id, token, origin, captured, resume_at, last_change, read_up_to)
VALUES (1, 0, :origin, '[]', :resume_at, :last_change, UTC_TIMESTAMP(6))

-- name: set_captured
UPDATE surehop_outbox_log SET captured = :captured, token = 0, stopped = NULL WHERE id = 1

-- name: delete
DELETE FROM surehop_outbox_log WHERE id = 1

-- name: claim
UPDATE surehop_outbox_log SET token = :token
WHERE id = 1 AND token <= :token
    AND (SELECT token FROM surehop_outbox_lease WHERE id = 1) = :token

-- name: carry_over
UPDATE surehop_outbox_log
SET origin = :origin, resume_at = :resume_at, last_change = :last_change, captured = :captured
WHERE id = 1 AND token = :token

-- name: note_stop
UPDATE surehop_outbox_log SET stopped = :stopped WHERE id = 1 AND token = :token

-- name: limit_idling
-- A frozen relay must not keep the row locked.
SET SESSION wait_timeout = 10

-- name: save
UPDATE surehop_outbox_log
SET origin = :origin, resume_at = :resume_at, last_change = :last_change, stopped = :stopped,
    read_up_to = COALESCE(UTC_TIMESTAMP(6) - INTERVAL (:lag) MICROSECOND, read_up_to)
WHERE id = 1 AND token = :token
