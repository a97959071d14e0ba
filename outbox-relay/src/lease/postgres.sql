-- The relay's lease, on PostgreSQL.
-- `lasts` is in microseconds.

-- name: read
SELECT token, holder,
    CASE WHEN expires_at <= statement_timestamp()
        THEN 1 ELSE 0 END AS has_expired,
    (1e6 * extract(epoch FROM statement_timestamp()))::bigint AS now_micros
FROM surehop_outbox_lease WHERE id = 1

-- name: take_over
UPDATE surehop_outbox_lease
SET token = :new_token, holder = :holder,
    expires_at = statement_timestamp() + :lasts * interval '1 microsecond'
WHERE id = 1 AND token = :token
    AND expires_at <= statement_timestamp()

-- name: renew
-- It also frees the lease, with a `lasts` of zero.
UPDATE surehop_outbox_lease
SET holder = :holder,
    expires_at = statement_timestamp() + :lasts * interval '1 microsecond'
WHERE id = 1 AND token = :token
