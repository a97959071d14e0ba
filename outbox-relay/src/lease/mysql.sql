-- The relay's lease, on MySQL and MariaDB.
-- `lasts` is in microseconds.

-- name: read
SELECT token, holder,
    CASE WHEN expires_at <= UTC_TIMESTAMP(6)
        THEN 1 ELSE 0 END AS has_expired,
    TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) AS now_micros
FROM surehop_outbox_lease WHERE id = 1

-- name: take_over
UPDATE surehop_outbox_lease
SET token = :new_token, holder = :holder,
    expires_at = UTC_TIMESTAMP(6) + INTERVAL :lasts MICROSECOND
WHERE id = 1 AND token = :token
    AND expires_at <= UTC_TIMESTAMP(6)

-- name: renew
-- It also frees the lease, with a `lasts` of zero.
UPDATE surehop_outbox_lease
SET holder = :holder,
    expires_at = UTC_TIMESTAMP(6) + INTERVAL :lasts MICROSECOND
WHERE id = 1 AND token = :token
