-- What the harness does to a relay's lease, on SQLite.
-- A free lease has the time that the migration gives it, which is past on any test's clock.

-- name: is_taken
SELECT CASE WHEN expires_at > 0 THEN 1 ELSE 0 END FROM surehop_outbox_lease

-- name: expire
UPDATE surehop_outbox_lease SET expires_at = 0
