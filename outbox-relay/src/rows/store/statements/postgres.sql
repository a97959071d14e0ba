-- What the relay does to the outbox, on PostgreSQL.
-- Statements that return rows for the sequencer give each id with its size in bytes. A fingerprint
-- tells a row from another that got its id after a failover. Times are in microseconds.
-- A script runs in one round trip, and so as one transaction.
-- A row that is behind an earlier row of its key has the state 'held'.

-- name: look_at_times
-- The time until the first timer, and until the first retry. A time may be infinite.
SELECT
    (SELECT (1e6 * least(9e12, greatest(0,
            extract(epoch FROM deliver_at) - extract(epoch FROM statement_timestamp()))))::bigint
     FROM surehop_outbox
     WHERE state = 'pending' AND deliver_at IS NOT NULL ORDER BY deliver_at LIMIT 1),
    (SELECT (1e6 * least(9e12, greatest(0,
            extract(epoch FROM deliver_at) - extract(epoch FROM statement_timestamp()))))::bigint
     FROM surehop_outbox
     WHERE state = 'retrying' AND deliver_at IS NOT NULL ORDER BY deliver_at LIMIT 1)

-- name: adopt_restored_rows
-- A visible row of a transaction that has yet to end can only come from another cluster. It gets
-- an id that every snapshot sees.
UPDATE surehop_outbox SET xid = '3'
WHERE state = 'pending' AND deliver_at IS NULL AND xid >= pg_snapshot_xmax(pg_current_snapshot())

-- name: look_at_all_rows
-- The same times, then a snapshot and the range of the ready rows that it sees.
SELECT
    (SELECT (1e6 * least(9e12, greatest(0,
            extract(epoch FROM deliver_at) - extract(epoch FROM statement_timestamp()))))::bigint
     FROM surehop_outbox
     WHERE state = 'pending' AND deliver_at IS NOT NULL ORDER BY deliver_at LIMIT 1),
    (SELECT (1e6 * least(9e12, greatest(0,
            extract(epoch FROM deliver_at) - extract(epoch FROM statement_timestamp()))))::bigint
     FROM surehop_outbox
     WHERE state = 'retrying' AND deliver_at IS NOT NULL ORDER BY deliver_at LIMIT 1),
    pg_current_snapshot()::text,
    (SELECT min(id) FROM surehop_outbox WHERE state = 'pending' AND deliver_at IS NULL),
    (SELECT max(id) FROM surehop_outbox WHERE state = 'pending' AND deliver_at IS NULL)

-- name: look_at_added_rows
-- The same, for the rows that the old snapshot did not see. `added` is materialised, or min and max
-- would walk the index on id from its dead end.
WITH old AS (SELECT :old_snapshot::text::pg_snapshot AS snapshot),
added AS MATERIALIZED (
    SELECT id FROM surehop_outbox
    WHERE state = 'pending' AND deliver_at IS NULL AND xid = ANY(ARRAY(
        SELECT running FROM old, pg_snapshot_xip(snapshot) running
        WHERE pg_visible_in_snapshot(running, pg_current_snapshot())))
    UNION ALL
    SELECT id FROM surehop_outbox
    WHERE state = 'pending' AND deliver_at IS NULL
        AND xid >= (SELECT pg_snapshot_xmax(snapshot) FROM old)
        AND xid < pg_snapshot_xmax(pg_current_snapshot()))
SELECT
    (SELECT (1e6 * least(9e12, greatest(0,
            extract(epoch FROM deliver_at) - extract(epoch FROM statement_timestamp()))))::bigint
     FROM surehop_outbox
     WHERE state = 'pending' AND deliver_at IS NOT NULL ORDER BY deliver_at LIMIT 1),
    (SELECT (1e6 * least(9e12, greatest(0,
            extract(epoch FROM deliver_at) - extract(epoch FROM statement_timestamp()))))::bigint
     FROM surehop_outbox
     WHERE state = 'retrying' AND deliver_at IS NOT NULL ORDER BY deliver_at LIMIT 1),
    pg_current_snapshot()::text, min(id), max(id)
FROM added

-- name: list_added_rows
SELECT id, octet_length(body)::bigint + COALESCE(octet_length(headers), 0)
    + COALESCE(octet_length(properties), 0)
FROM surehop_outbox
WHERE state = 'pending' AND deliver_at IS NULL AND id > :after AND id <= :last
    AND pg_visible_in_snapshot(xid, (SELECT :new_snapshot::text::pg_snapshot))
    AND NOT pg_visible_in_snapshot(xid, (SELECT :old_snapshot::text::pg_snapshot))
ORDER BY id LIMIT :limit

-- name: first_ready_row
SELECT id FROM surehop_outbox WHERE state = 'pending' AND deliver_at IS NULL ORDER BY id LIMIT 1

-- name: list_due
-- Timers are `pending`, and retries `retrying`.
SELECT id, octet_length(body)::bigint + COALESCE(octet_length(headers), 0)
    + COALESCE(octet_length(properties), 0)
FROM surehop_outbox
WHERE state = :state AND deliver_at IS NOT NULL
    AND deliver_at <= statement_timestamp()
ORDER BY deliver_at, id LIMIT :limit

-- name: take_timers
-- Gives due timers new ids, which puts each at the tail of its key and out of reach of a cancel.
-- One with an ordering key may end up behind, where only a row with a timer key can be cancelled.
-- So if it has none, it gets the one that marks an unnamed timer.
-- `record_fired` is the statement below, or nothing if this login may not run that.
-- It skips those that an application's open transaction has cancelled or moved.
UPDATE surehop_outbox SET state = 'taken' WHERE id = ANY(ARRAY(
    SELECT id FROM surehop_outbox
    WHERE state = 'pending' AND deliver_at IS NOT NULL
        AND deliver_at <= statement_timestamp()
    ORDER BY deliver_at, id LIMIT :limit FOR UPDATE SKIP LOCKED));
INSERT INTO surehop_outbox (exchange, routing_key, body, message_id, content_type, headers,
                            properties, mandatory, ordering_key, timer_key)
SELECT exchange, routing_key, body, message_id, content_type, headers,
       properties, mandatory, ordering_key,
       COALESCE(timer_key, CASE WHEN ordering_key IS NOT NULL THEN :unnamed END)
FROM surehop_outbox WHERE state = 'taken' AND deliver_at IS NOT NULL ORDER BY deliver_at, id;
:record_fired
DELETE FROM surehop_outbox WHERE state = 'taken' AND deliver_at IS NOT NULL;

-- name: record_fired
-- A part of `take_timers`. It records the scoped keys, and forgets some that are past their time.
INSERT INTO surehop_outbox_fired (timer_key, fired_at)
SELECT timer_key, (1e6 * extract(epoch FROM statement_timestamp()))::bigint
FROM surehop_outbox WHERE state = 'taken' AND deliver_at IS NOT NULL AND timer_key LIKE '%::%';
DELETE FROM surehop_outbox_fired WHERE id = ANY(ARRAY(
    SELECT id FROM surehop_outbox_fired
    WHERE fired_at < (1e6 * extract(epoch FROM statement_timestamp()))::bigint - :memory
    ORDER BY fired_at LIMIT 2000));

-- name: try_fired
-- It changes nothing, and fails if this login could not run `record_fired`.
INSERT INTO surehop_outbox_fired (timer_key, fired_at)
SELECT timer_key, fired_at FROM surehop_outbox_fired WHERE 1 = 0;
DELETE FROM surehop_outbox_fired WHERE 1 = 0

-- name: last_id
SELECT COALESCE(MAX(id), 0) FROM surehop_outbox

-- name: claim_timers
-- Puts them out of reach of a cancel, unless one is under way.
UPDATE surehop_outbox SET timer_key = NULL WHERE id = ANY(ARRAY(
    SELECT id FROM surehop_outbox WHERE id IN (:ids) FOR UPDATE SKIP LOCKED))

-- name: list_deferred
SELECT id, octet_length(body)::bigint + COALESCE(octet_length(headers), 0)
    + COALESCE(octet_length(properties), 0)
FROM surehop_outbox
WHERE state = 'deferred' AND waits_for = :destination
ORDER BY state, waits_for, id LIMIT :limit

-- name: list_set_aside_by_key
-- Only a row that is set aside has a `key_hash`.
-- The range keeps the planner from walking the primary key for its order.
-- repeat UNION ALL
SELECT * FROM (
    SELECT id, octet_length(body)::bigint + COALESCE(octet_length(headers), 0)
        + COALESCE(octet_length(properties), 0) AS bytes,
        CASE WHEN state = 'held' THEN 1 ELSE 0 END AS is_behind,
        CASE WHEN timer_key IS NULL THEN 1 ELSE 0 END AS is_claimed,
        :position AS key_position
    FROM surehop_outbox
    WHERE key_hash BETWEEN :key AND :key
    ORDER BY key_hash, id LIMIT :limit) first_rows
-- end
ORDER BY id

-- name: list_waited_for
-- No DISTINCT, which might read all the rows of one key. The next call skips those.
SELECT waits_for FROM surehop_outbox
WHERE state = :state AND waits_for > :after
ORDER BY waits_for LIMIT 500

-- name: find_keys_set_aside
SELECT asked.value FROM unnest('{:keys}'::bigint[]) AS asked (value)
WHERE (SELECT key_hash FROM surehop_outbox
       WHERE key_hash = asked.value LIMIT 1) IS NOT NULL

-- name: load
-- Names are cut, as a column may hold far more than can be sent.
SELECT id, attempts, mandatory::int,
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
    hashtextextended(concat(message_id, extract(epoch FROM created_at)), id)
FROM surehop_outbox WHERE id IN (:ids)

-- name: load_oversize
-- The same for rows that are too large to read.
SELECT id, attempts, mandatory::int,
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
    hashtextextended(concat(message_id, extract(epoch FROM created_at)), id)
FROM surehop_outbox WHERE id IN (:ids)

-- name: set_aside
-- Where the rows differ in a value, it is a `CASE WHEN id IN (...) THEN ... END`. The lease's token
-- fences out a relay that was frozen.
UPDATE surehop_outbox
SET state = :state, key_hash = COALESCE((:key)::bigint, key_hash), waits_for = :waits_for,
    attempts = :attempts, last_error = COALESCE(:reason, last_error),
    timer_key = CASE WHEN :keeps_timer_key = 1 THEN timer_key END,
    deliver_at = statement_timestamp() + (:retry_in)::bigint * interval '1 microsecond'
WHERE id IN (:ids) AND
    hashtextextended(concat(message_id, extract(epoch FROM created_at)), id)
    IN (:fingerprints)
    AND EXISTS (SELECT 1 FROM surehop_outbox_lease WHERE token = :token FOR SHARE)

-- name: read_token
SELECT token FROM surehop_outbox_lease WHERE id = 1

-- name: delete_sent
-- repeat
DELETE FROM surehop_outbox
WHERE id IN (:ids) AND
    hashtextextended(concat(message_id, extract(epoch FROM created_at)), id)
    IN (:fingerprints);
-- end

-- name: record_and_delete_sent
-- repeat
INSERT INTO surehop_outbox_sent (message_id, exchange, routing_key, sent_at)
SELECT message_id, exchange, routing_key, statement_timestamp()
FROM surehop_outbox
WHERE id IN (:ids) AND
    hashtextextended(concat(message_id, extract(epoch FROM created_at)), id)
    IN (:fingerprints);
DELETE FROM surehop_outbox
WHERE id IN (:ids) AND
    hashtextextended(concat(message_id, extract(epoch FROM created_at)), id)
    IN (:fingerprints);
-- end

-- name: find_remaining
-- For each of these ids that is in use: whether by the row that was read, and whether that is pending.
SELECT CASE WHEN
    hashtextextended(concat(message_id, extract(epoch FROM created_at)), id)
    IN (:fingerprints) THEN 1 ELSE 0 END AS is_same_row,
    CASE WHEN state = 'pending' THEN 1 ELSE 0 END AS is_pending
FROM surehop_outbox WHERE id IN (:ids)

-- name: list_old_history
SELECT id FROM surehop_outbox_sent
WHERE sent_at < statement_timestamp() - :retention * interval '1 microsecond'
ORDER BY sent_at LIMIT :limit

-- name: delete_history
DELETE FROM surehop_outbox_sent WHERE id IN (:ids)

-- name: record_sent_keys
INSERT INTO surehop_outbox_sent_keys (name, message_id, sent_at)
SELECT name, message_id, (1e6 * extract(epoch FROM statement_timestamp()))::bigint
FROM (
    SELECT ordering_key AS name, message_id FROM surehop_outbox WHERE id IN (:ids)
    UNION ALL
    SELECT timer_key, message_id FROM surehop_outbox WHERE id IN (:ids)
    UNION ALL
    SELECT CASE WHEN properties LIKE '%correlation_id%' THEN properties::json->>'correlation_id' END, message_id
    FROM surehop_outbox WHERE id IN (:ids)) AS named
WHERE name <> ''

-- name: list_old_sent_keys
SELECT id FROM surehop_outbox_sent_keys
WHERE sent_at < (1e6 * extract(epoch FROM statement_timestamp()))::bigint - :retention
ORDER BY sent_at LIMIT :limit

-- name: delete_sent_keys
DELETE FROM surehop_outbox_sent_keys WHERE id IN (:ids)
