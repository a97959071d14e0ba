-- What the relay does to the outbox, on MySQL and MariaDB.
-- Statements that return rows for the sequencer give each id with its size in bytes. A fingerprint
-- tells a row from another that got its id after a failover. Times are in microseconds.
-- A script runs in one round trip, so that a client that freezes holds no lock.
-- `waits_for = 0` is always true where it stands, but the index `by_state` needs to be told.
-- A row that is behind an earlier row of its key has the state 'held'.

-- name: look_at_times
-- The time until the first timer, and until the first retry.
-- MariaDB takes the date 0000-00-00, and gives NULL for the time until it.
SELECT
    (SELECT COALESCE(TIMESTAMPDIFF(MICROSECOND, UTC_TIMESTAMP(6), deliver_at), 0)
     FROM surehop_outbox FORCE INDEX (by_state)
     WHERE state = 'pending' AND waits_for = 0 AND deliver_at IS NOT NULL ORDER BY deliver_at LIMIT 1),
    (SELECT COALESCE(TIMESTAMPDIFF(MICROSECOND, UTC_TIMESTAMP(6), deliver_at), 0)
     FROM surehop_outbox FORCE INDEX (by_state)
     WHERE state = 'retrying' AND waits_for = 0 AND deliver_at IS NOT NULL ORDER BY deliver_at LIMIT 1)

-- name: look_at_head
-- The same times, then the id of any ready row.
SELECT
    (SELECT COALESCE(TIMESTAMPDIFF(MICROSECOND, UTC_TIMESTAMP(6), deliver_at), 0)
     FROM surehop_outbox FORCE INDEX (by_state)
     WHERE state = 'pending' AND waits_for = 0 AND deliver_at IS NOT NULL ORDER BY deliver_at LIMIT 1),
    (SELECT COALESCE(TIMESTAMPDIFF(MICROSECOND, UTC_TIMESTAMP(6), deliver_at), 0)
     FROM surehop_outbox FORCE INDEX (by_state)
     WHERE state = 'retrying' AND waits_for = 0 AND deliver_at IS NOT NULL ORDER BY deliver_at LIMIT 1),
    (SELECT id FROM surehop_outbox FORCE INDEX (by_state)
     WHERE state = 'pending' AND waits_for = 0 AND deliver_at IS NULL LIMIT 1)

-- name: list_from_head
-- The order is that of the ids, written so that the index gives it.
SELECT id, size
FROM surehop_outbox FORCE INDEX (by_state)
WHERE state = 'pending' AND waits_for = 0 AND deliver_at IS NULL
ORDER BY state, waits_for, deliver_at, id LIMIT :limit

-- name: list_due
-- Timers are `pending`, and retries `retrying`.
SELECT id, size
FROM surehop_outbox FORCE INDEX (by_state)
WHERE state = :state AND waits_for = 0 AND deliver_at IS NOT NULL
    AND deliver_at <= UTC_TIMESTAMP(6)
ORDER BY deliver_at, id LIMIT :limit

-- name: take_timers
-- Gives due timers new ids, which puts each at the tail of its key and out of reach of a cancel.
-- One with an ordering key may end up behind, where only a row with a timer key can be cancelled.
-- So if it has none, it gets the one that marks an unnamed timer.
-- `record_fired` is the statement below, or nothing if this login may not run that.
-- It skips those that an application's open transaction has cancelled or moved.
START TRANSACTION;
UPDATE (
    SELECT id FROM surehop_outbox FORCE INDEX (by_state)
    WHERE state = 'pending' AND waits_for = 0 AND deliver_at IS NOT NULL
        AND deliver_at <= UTC_TIMESTAMP(6)
    ORDER BY deliver_at, id LIMIT :limit FOR UPDATE SKIP LOCKED) due
STRAIGHT_JOIN surehop_outbox FORCE INDEX (PRIMARY) ON surehop_outbox.id = due.id
SET surehop_outbox.state = 'taken';
INSERT INTO surehop_outbox (exchange, routing_key, body, message_id, content_type, headers,
                            properties, mandatory, ordering_key, timer_key)
SELECT exchange, routing_key, body, message_id, content_type, headers,
       properties, mandatory, ordering_key,
       COALESCE(timer_key, CASE WHEN ordering_key IS NOT NULL THEN :unnamed END)
FROM surehop_outbox FORCE INDEX (by_state) WHERE state = 'taken' ORDER BY deliver_at, id;
:record_fired
DELETE surehop_outbox FROM surehop_outbox FORCE INDEX (by_state) WHERE state = 'taken';
COMMIT

-- name: record_fired
-- A part of `take_timers`. It records the scoped keys, and forgets some that are past their time.
INSERT INTO surehop_outbox_fired (timer_key, fired_at)
SELECT timer_key, TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6))
FROM surehop_outbox FORCE INDEX (by_state) WHERE state = 'taken' AND timer_key LIKE '%::%';
DELETE FROM surehop_outbox_fired
WHERE fired_at < TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6)) - :memory
ORDER BY fired_at LIMIT 2000;

-- name: try_fired
-- It changes nothing, and fails if this login could not run `record_fired`.
INSERT INTO surehop_outbox_fired (timer_key, fired_at)
SELECT timer_key, fired_at FROM surehop_outbox_fired WHERE 1 = 0;
DELETE FROM surehop_outbox_fired WHERE 1 = 0

-- name: last_id
SELECT COALESCE(MAX(id), 0) FROM surehop_outbox

-- name: claim_timers
-- Puts them out of reach of a cancel, unless one is under way. Without the `LIMIT`, the server
-- would merge the query into the join, and wait for that row after all.
UPDATE (SELECT id FROM surehop_outbox FORCE INDEX (PRIMARY)
        WHERE id IN (:ids) LIMIT 1000 FOR UPDATE SKIP LOCKED) free
STRAIGHT_JOIN surehop_outbox FORCE INDEX (PRIMARY) ON surehop_outbox.id = free.id
SET surehop_outbox.timer_key = NULL

-- name: list_deferred
SELECT id, size
FROM surehop_outbox FORCE INDEX (by_state)
WHERE state = 'deferred' AND waits_for = :destination
ORDER BY state, waits_for, deliver_at, id LIMIT :limit

-- name: list_set_aside_by_key
-- Only a row that is set aside has a `key_hash`.
-- repeat UNION ALL
SELECT * FROM (
    SELECT id, size AS bytes,
        CASE WHEN state = 'held' THEN 1 ELSE 0 END AS is_behind,
        CASE WHEN timer_key IS NULL THEN 1 ELSE 0 END AS is_claimed,
        :position AS key_position
    FROM surehop_outbox FORCE INDEX (by_key)
    WHERE key_hash = :key
    ORDER BY id LIMIT :limit) first_rows
-- end
ORDER BY id

-- name: list_waited_for
-- No DISTINCT, which might read all the rows of one key. The next call skips those.
SELECT waits_for FROM surehop_outbox FORCE INDEX (by_state)
WHERE state = :state AND waits_for > :after
ORDER BY waits_for LIMIT 500

-- name: find_keys_set_aside
SELECT asked.value FROM JSON_TABLE('[:keys]', '$[*]' COLUMNS (value BIGINT PATH '$')) AS asked
WHERE (SELECT key_hash FROM surehop_outbox FORCE INDEX (by_key)
       WHERE key_hash = asked.value LIMIT 1) IS NOT NULL

-- name: load
-- Names are cut, as a column may hold far more than can be sent.
SELECT id, attempts, mandatory,
    CASE WHEN octet_length(exchange) > 1024 THEN substr(exchange, 1, 1025) ELSE exchange END,
    CASE WHEN octet_length(routing_key) > 1024 THEN substr(routing_key, 1, 1025)
        ELSE routing_key END,
    CASE WHEN octet_length(message_id) > 1024 THEN substr(message_id, 1, 1025)
        ELSE message_id END,
    CASE WHEN octet_length(content_type) > 1024 THEN substr(content_type, 1, 1025)
        ELSE content_type END,
    CASE WHEN octet_length(ordering_key) > 1024 THEN substr(ordering_key, 1, 1025)
        ELSE ordering_key END,
    NULL AS unreadable_time,
    headers, properties, body,
    CAST(CRC32(CONCAT_WS('', message_id, created_at)) + (id & 0x3FFFFFFF) * 4294967296 AS SIGNED)
FROM surehop_outbox FORCE INDEX (PRIMARY) WHERE id IN (:ids)

-- name: load_oversize
-- The same for rows that are too large to read.
SELECT id, attempts, mandatory,
    CASE WHEN octet_length(exchange) > 1024 THEN substr(exchange, 1, 1025) ELSE exchange END,
    CASE WHEN octet_length(routing_key) > 1024 THEN substr(routing_key, 1, 1025)
        ELSE routing_key END,
    CASE WHEN octet_length(message_id) > 1024 THEN substr(message_id, 1, 1025)
        ELSE message_id END,
    CASE WHEN octet_length(content_type) > 1024 THEN substr(content_type, 1, 1025)
        ELSE content_type END,
    CASE WHEN octet_length(ordering_key) > 1024 THEN substr(ordering_key, 1, 1025)
        ELSE ordering_key END,
    NULL AS unreadable_time,
    NULL AS headers, NULL AS properties, NULL AS body,
    CAST(CRC32(CONCAT_WS('', message_id, created_at)) + (id & 0x3FFFFFFF) * 4294967296 AS SIGNED)
FROM surehop_outbox FORCE INDEX (PRIMARY) WHERE id IN (:ids)

-- name: set_aside
-- Where the rows differ in a value, it is a `CASE WHEN id IN (...) THEN ... END`. The lease's token
-- fences out a relay that was frozen. MySQL would make an EXISTS a join, which changes no row if it
-- has had to wait for the lease's renewal.
UPDATE surehop_outbox FORCE INDEX (PRIMARY)
SET state = :state, key_hash = COALESCE(:key, key_hash), waits_for = :waits_for,
    attempts = :attempts, last_error = COALESCE(:reason, last_error),
    timer_key = CASE WHEN :keeps_timer_key = 1 THEN timer_key END,
    deliver_at = UTC_TIMESTAMP(6) + INTERVAL (:retry_in) MICROSECOND
WHERE id IN (:ids) AND
    CAST(CRC32(CONCAT_WS('', message_id, created_at)) + (id & 0x3FFFFFFF) * 4294967296 AS SIGNED)
    IN (:fingerprints)
    AND (SELECT token FROM surehop_outbox_lease WHERE id = 1 LOCK IN SHARE MODE) = :token

-- name: read_token
SELECT token FROM surehop_outbox_lease WHERE id = 1

-- name: delete_sent
START TRANSACTION;
-- repeat
DELETE surehop_outbox FROM surehop_outbox FORCE INDEX (PRIMARY)
WHERE id IN (:ids) AND
    CAST(CRC32(CONCAT_WS('', message_id, created_at)) + (id & 0x3FFFFFFF) * 4294967296 AS SIGNED)
    IN (:fingerprints);
-- end
COMMIT

-- name: record_and_delete_sent
START TRANSACTION;
-- repeat
INSERT INTO surehop_outbox_sent (message_id, exchange, routing_key, sent_at)
SELECT message_id, exchange, routing_key, UTC_TIMESTAMP(6)
FROM surehop_outbox FORCE INDEX (PRIMARY)
WHERE id IN (:ids) AND
    CAST(CRC32(CONCAT_WS('', message_id, created_at)) + (id & 0x3FFFFFFF) * 4294967296 AS SIGNED)
    IN (:fingerprints);
DELETE surehop_outbox FROM surehop_outbox FORCE INDEX (PRIMARY)
WHERE id IN (:ids) AND
    CAST(CRC32(CONCAT_WS('', message_id, created_at)) + (id & 0x3FFFFFFF) * 4294967296 AS SIGNED)
    IN (:fingerprints);
-- end
COMMIT

-- name: find_remaining
-- For each of these ids that is in use: whether by the row that was read, and whether that is pending.
SELECT CASE WHEN
    CAST(CRC32(CONCAT_WS('', message_id, created_at)) + (id & 0x3FFFFFFF) * 4294967296 AS SIGNED)
    IN (:fingerprints) THEN 1 ELSE 0 END AS is_same_row,
    CASE WHEN state = 'pending' THEN 1 ELSE 0 END AS is_pending
FROM surehop_outbox FORCE INDEX (PRIMARY) WHERE id IN (:ids)

-- name: list_old_history
SELECT id FROM surehop_outbox_sent FORCE INDEX (by_sent_at)
WHERE sent_at < UTC_TIMESTAMP(6) - INTERVAL :retention MICROSECOND
ORDER BY sent_at LIMIT :limit

-- name: delete_history
DELETE surehop_outbox_sent FROM surehop_outbox_sent FORCE INDEX (PRIMARY) WHERE id IN (:ids)

-- name: record_sent_keys
INSERT INTO surehop_outbox_sent_keys (name, message_id, sent_at)
SELECT name, message_id, TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6))
FROM (
    SELECT ordering_key AS name, message_id FROM surehop_outbox FORCE INDEX (PRIMARY) WHERE id IN (:ids)
    UNION ALL
    SELECT timer_key, message_id FROM surehop_outbox FORCE INDEX (PRIMARY) WHERE id IN (:ids)
    UNION ALL
    SELECT CASE WHEN properties LIKE '%correlation_id%' THEN JSON_UNQUOTE(JSON_EXTRACT(properties, '$.correlation_id')) END, message_id
    FROM surehop_outbox FORCE INDEX (PRIMARY) WHERE id IN (:ids)) AS named
WHERE name <> ''

-- name: list_old_sent_keys
SELECT id FROM surehop_outbox_sent_keys
WHERE sent_at < TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6)) - :retention
ORDER BY sent_at LIMIT :limit

-- name: delete_sent_keys
DELETE surehop_outbox_sent_keys FROM surehop_outbox_sent_keys FORCE INDEX (PRIMARY) WHERE id IN (:ids)
