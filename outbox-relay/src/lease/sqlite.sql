-- The relay's lease, on SQLite.
-- `lasts` is in microseconds.

-- name: read
SELECT token, holder,
    CASE WHEN expires_at <= CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000
        THEN 1 ELSE 0 END AS has_expired,
    CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000 AS now_micros
FROM surehop_outbox_lease WHERE id = 1

-- name: take_over
UPDATE surehop_outbox_lease
SET token = :new_token, holder = :holder,
    expires_at = CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000 + :lasts
WHERE id = 1 AND token = :token
    AND expires_at <= CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000

-- name: renew
-- It also frees the lease, with a `lasts` of zero.
UPDATE surehop_outbox_lease
SET holder = :holder,
    expires_at = CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000 + :lasts
WHERE id = 1 AND token = :token
