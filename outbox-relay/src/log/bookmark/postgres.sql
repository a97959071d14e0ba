-- How far the log was read, on PostgreSQL.
-- Times are in microseconds. `token` is that of the lease whose holder reads the log.

-- name: load
SELECT origin, captured, resume_at, last_change,
    (1e6 * least(9e12, greatest(0,
        extract(epoch FROM statement_timestamp()) - extract(epoch FROM read_up_to))))::bigint,
    stopped
FROM surehop_outbox_log WHERE id = 1

-- name: create
INSERT INTO surehop_outbox_log (id, token, origin, captured, resume_at, last_change, read_up_to)
VALUES (1, 0, :origin, '[]', :resume_at, :last_change, statement_timestamp())

-- name: set_captured
UPDATE surehop_outbox_log SET captured = :captured, token = 0, stopped = NULL WHERE id = 1

-- name: delete
DELETE FROM surehop_outbox_log WHERE id = 1

-- name: claim
UPDATE surehop_outbox_log SET token = :token
WHERE id = 1 AND token <= :token
    AND EXISTS (SELECT 1 FROM surehop_outbox_lease WHERE token = :token)

-- name: note_stop
UPDATE surehop_outbox_log SET stopped = :stopped WHERE id = 1 AND token = :token

-- name: limit_idling
-- A frozen relay must not keep the row locked.
SET LOCAL idle_in_transaction_session_timeout = '10s'

-- name: save
UPDATE surehop_outbox_log
SET origin = :origin, resume_at = :resume_at, last_change = :last_change, stopped = :stopped,
    read_up_to = COALESCE(statement_timestamp() - :lag * interval '1 microsecond', read_up_to)
WHERE id = 1 AND token = :token
