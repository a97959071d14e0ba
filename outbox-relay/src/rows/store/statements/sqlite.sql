-- What the relay does to the outbox, on SQLite.
-- Statements that return rows for the sequencer give each id with its size in bytes. A fingerprint
-- tells a row from another that got its id after a failover. Times are in microseconds.
-- `waits_for = 0` is always true where it stands, but the index `by_state` needs to be told.
-- A row that is behind an earlier row of its key has the state 'held'.

-- name: look_at_times
-- The time until the first timer, and until the first retry.
SELECT
    (SELECT due - CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000
     FROM surehop_outbox
     WHERE state = 'pending' AND waits_for = 0 AND due IS NOT NULL ORDER BY due LIMIT 1),
    (SELECT due - CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000
     FROM surehop_outbox
     WHERE state = 'retrying' AND waits_for = 0 AND due IS NOT NULL ORDER BY due LIMIT 1)

-- name: look_at_head
-- The same times, then the id of any ready row.
SELECT
    (SELECT due - CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000
     FROM surehop_outbox
     WHERE state = 'pending' AND waits_for = 0 AND due IS NOT NULL ORDER BY due LIMIT 1),
    (SELECT due - CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000
     FROM surehop_outbox
     WHERE state = 'retrying' AND waits_for = 0 AND due IS NOT NULL ORDER BY due LIMIT 1),
    (SELECT id FROM surehop_outbox
     WHERE state = 'pending' AND waits_for = 0 AND due IS NULL LIMIT 1)

-- name: list_from_head
-- The order is that of the ids, written so that the index gives it.
SELECT id, octet_length(body) + COALESCE(octet_length(headers), 0)
    + COALESCE(octet_length(properties), 0)
FROM surehop_outbox
WHERE state = 'pending' AND waits_for = 0 AND due IS NULL
ORDER BY due, id LIMIT :limit

-- name: list_due
-- Timers are `pending`, and retries `retrying`.
SELECT id, octet_length(body) + COALESCE(octet_length(headers), 0)
    + COALESCE(octet_length(properties), 0)
FROM surehop_outbox
WHERE state = :state AND waits_for = 0 AND due IS NOT NULL
    AND due <= CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000
ORDER BY due, id LIMIT :limit

-- name: take_timers
-- Gives due timers new ids, which puts each at the tail of its key and out of reach of a cancel.
-- One with an ordering key may end up behind, where only a row with a timer key can be cancelled.
-- So if it has none, it gets the one that marks an unnamed timer.
-- `record_fired` is the statement below, or nothing if this login may not run that.
BEGIN IMMEDIATE;
UPDATE surehop_outbox SET state = 'taken' WHERE id IN (
    SELECT id FROM surehop_outbox
    WHERE state = 'pending' AND waits_for = 0 AND due IS NOT NULL
        AND due <= CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000
    ORDER BY due, id LIMIT :limit);
INSERT INTO surehop_outbox (exchange, routing_key, body, message_id, content_type, headers,
                            properties, mandatory, ordering_key, timer_key)
SELECT exchange, routing_key, body, message_id, content_type, headers,
       properties, mandatory, ordering_key,
       COALESCE(timer_key, CASE WHEN ordering_key IS NOT NULL THEN :unnamed END)
FROM surehop_outbox WHERE state = 'taken' ORDER BY due, id;
:record_fired
DELETE FROM surehop_outbox WHERE state = 'taken';
COMMIT

-- name: record_fired
-- A part of `take_timers`. It records the scoped keys, and forgets some that are past their time.
INSERT INTO surehop_outbox_fired (timer_key, fired_at)
SELECT timer_key, CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000
FROM surehop_outbox WHERE state = 'taken' AND timer_key LIKE '%::%';
DELETE FROM surehop_outbox_fired WHERE id IN (
    SELECT id FROM surehop_outbox_fired
    WHERE fired_at < CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000 - :memory
    ORDER BY fired_at LIMIT 2000);

-- name: try_fired
-- It changes nothing, and fails if this login could not run `record_fired`.
INSERT INTO surehop_outbox_fired (timer_key, fired_at)
SELECT timer_key, fired_at FROM surehop_outbox_fired WHERE 1 = 0;
DELETE FROM surehop_outbox_fired WHERE 1 = 0

-- name: last_id
SELECT COALESCE(MAX(id), 0) FROM surehop_outbox

-- name: claim_timers
-- Puts them out of reach of a cancel, unless one is under way.
UPDATE surehop_outbox SET timer_key = NULL WHERE id IN (:ids)

-- name: list_deferred
SELECT id, octet_length(body) + COALESCE(octet_length(headers), 0)
    + COALESCE(octet_length(properties), 0)
FROM surehop_outbox
WHERE state = 'deferred' AND waits_for = :destination
ORDER BY due, id LIMIT :limit

-- name: list_set_aside_by_key
-- Only a row that is set aside has a `key_hash`.
-- repeat UNION ALL
SELECT * FROM (
    SELECT id, octet_length(body) + COALESCE(octet_length(headers), 0)
        + COALESCE(octet_length(properties), 0) AS bytes,
        CASE WHEN state = 'held' THEN 1 ELSE 0 END AS is_behind,
        CASE WHEN timer_key IS NULL THEN 1 ELSE 0 END AS is_claimed,
        :position AS key_position
    FROM surehop_outbox
    WHERE key_hash = :key
    ORDER BY id LIMIT :limit) first_rows
-- end
ORDER BY id

-- name: list_waited_for
-- No DISTINCT, which might read all the rows of one key. The next call skips those.
SELECT waits_for FROM surehop_outbox
WHERE state = :state AND waits_for > :after
ORDER BY waits_for LIMIT 500

-- name: find_keys_set_aside
SELECT asked.value FROM json_each('[:keys]') AS asked
WHERE (SELECT key_hash FROM surehop_outbox
       WHERE key_hash = asked.value LIMIT 1) IS NOT NULL

-- name: load
-- Names are cut, as a column may hold far more than can be sent.
SELECT id, attempts, lower(mandatory) NOT IN ('0', 'false'),
    CASE WHEN octet_length(exchange) > 1024 THEN substr(exchange, 1, 1025) ELSE exchange END,
    CASE WHEN octet_length(routing_key) > 1024 THEN substr(routing_key, 1, 1025)
        ELSE routing_key END,
    CASE WHEN octet_length(message_id) > 1024 THEN substr(message_id, 1, 1025)
        ELSE message_id END,
    CASE WHEN octet_length(content_type) > 1024 THEN substr(content_type, 1, 1025)
        ELSE content_type END,
    CASE WHEN octet_length(ordering_key) > 1024 THEN substr(ordering_key, 1, 1025)
        ELSE ordering_key END,
    CASE WHEN due IS NULL THEN
        CASE WHEN octet_length(deliver_at) > 1024 THEN substr(deliver_at, 1, 1025)
        ELSE deliver_at END
    END AS unreadable_time,
    headers, properties, body,
    (id || ':' || hex(substr(message_id, 1, 255)) || ':' || hex(created_at))
FROM surehop_outbox WHERE id IN (:ids)

-- name: load_oversize
-- The same for rows that are too large to read.
SELECT id, attempts, lower(mandatory) NOT IN ('0', 'false'),
    CASE WHEN octet_length(exchange) > 1024 THEN substr(exchange, 1, 1025) ELSE exchange END,
    CASE WHEN octet_length(routing_key) > 1024 THEN substr(routing_key, 1, 1025)
        ELSE routing_key END,
    CASE WHEN octet_length(message_id) > 1024 THEN substr(message_id, 1, 1025)
        ELSE message_id END,
    CASE WHEN octet_length(content_type) > 1024 THEN substr(content_type, 1, 1025)
        ELSE content_type END,
    CASE WHEN octet_length(ordering_key) > 1024 THEN substr(ordering_key, 1, 1025)
        ELSE ordering_key END,
    CASE WHEN due IS NULL THEN
        CASE WHEN octet_length(deliver_at) > 1024 THEN substr(deliver_at, 1, 1025)
        ELSE deliver_at END
    END AS unreadable_time,
    NULL AS headers, NULL AS properties, NULL AS body,
    (id || ':' || hex(substr(message_id, 1, 255)) || ':' || hex(created_at))
FROM surehop_outbox WHERE id IN (:ids)

-- name: set_aside
-- Where the rows differ in a value, it is a `CASE WHEN id IN (...) THEN ... END`. The lease's token
-- fences out a relay that was frozen.
-- A time that SQLite cannot read stays, or retrying the parked row would send it early.
-- SQLite's clock drops the part of a millisecond. Adding 1999 microseconds makes up for that, and
-- rounds up.
UPDATE surehop_outbox
SET state = :state, key_hash = COALESCE(:key, key_hash), waits_for = :waits_for,
    attempts = :attempts, last_error = COALESCE(:reason, last_error),
    timer_key = CASE WHEN :keeps_timer_key = 1 THEN timer_key END,
    deliver_at = CASE WHEN due IS NULL AND deliver_at <> '' THEN deliver_at
        ELSE strftime('%Y-%m-%d %H:%M:%f', (1999 + (:retry_in) +
            CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)
            / 1000 / 1000.0, 'unixepoch') END
WHERE id IN (:ids) AND
    (id || ':' || hex(substr(message_id, 1, 255)) || ':' || hex(created_at))
    IN (:fingerprints)
    AND EXISTS (SELECT 1 FROM surehop_outbox_lease WHERE token = :token)

-- name: read_token
SELECT token FROM surehop_outbox_lease WHERE id = 1

-- name: delete_sent
BEGIN IMMEDIATE;
-- repeat
DELETE FROM surehop_outbox
WHERE id IN (:ids) AND
    (id || ':' || hex(substr(message_id, 1, 255)) || ':' || hex(created_at))
    IN (:fingerprints);
-- end
COMMIT

-- name: record_and_delete_sent
BEGIN IMMEDIATE;
-- repeat
INSERT INTO surehop_outbox_sent (message_id, exchange, routing_key, sent_at)
SELECT message_id, exchange, routing_key,
    CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000
FROM surehop_outbox
WHERE id IN (:ids) AND
    (id || ':' || hex(substr(message_id, 1, 255)) || ':' || hex(created_at))
    IN (:fingerprints);
DELETE FROM surehop_outbox
WHERE id IN (:ids) AND
    (id || ':' || hex(substr(message_id, 1, 255)) || ':' || hex(created_at))
    IN (:fingerprints);
-- end
COMMIT

-- name: find_remaining
-- For each of these ids that is in use: whether by the row that was read, and whether that is pending.
SELECT CASE WHEN
    (id || ':' || hex(substr(message_id, 1, 255)) || ':' || hex(created_at))
    IN (:fingerprints) THEN 1 ELSE 0 END AS is_same_row,
    CASE WHEN state = 'pending' THEN 1 ELSE 0 END AS is_pending
FROM surehop_outbox WHERE id IN (:ids)

-- name: list_old_history
SELECT id FROM surehop_outbox_sent
WHERE sent_at < CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000
    - :retention
ORDER BY sent_at LIMIT :limit

-- name: delete_history
DELETE FROM surehop_outbox_sent WHERE id IN (:ids)

-- name: record_sent_keys
INSERT INTO surehop_outbox_sent_keys (name, message_id, sent_at)
SELECT name, message_id, CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000
FROM (
    SELECT ordering_key AS name, message_id FROM surehop_outbox WHERE id IN (:ids)
    UNION ALL
    SELECT timer_key, message_id FROM surehop_outbox WHERE id IN (:ids)
    UNION ALL
    SELECT CASE WHEN properties LIKE '%correlation_id%' THEN properties->>'correlation_id' END, message_id
    FROM surehop_outbox WHERE id IN (:ids)) AS named
WHERE name <> ''

-- name: list_old_sent_keys
SELECT id FROM surehop_outbox_sent_keys
WHERE sent_at < CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000 - :retention
ORDER BY sent_at LIMIT :limit

-- name: delete_sent_keys
DELETE FROM surehop_outbox_sent_keys WHERE id IN (:ids)
