-- The procedures for timers and claims, in place of those of file 3. This file can run twice.
--
-- MySQL replaces a procedure only by dropping it, which revokes what was granted on it by name.
-- `outbox-relay migrate` carries such grants over. After any other tool, grant EXECUTE on these
-- procedures again.
--
-- `SET STATEMENT` keeps MariaDB from rolling the caller back for a row that is newer than its snapshot.

-- The server passes over the next line. It makes the command-line client send the file whole.
/*!99999 \d $$ */

/*!80000 DROP PROCEDURE IF EXISTS surehop_outbox_change_timers */ /*M! DO 0 */;
-- Moves the key's timers so that the first has a new time, or by a span. With neither, it deletes them.
-- It says how many it saw, and how many of those the relay had not claimed by then.
CREATE /*M! OR REPLACE */ PROCEDURE surehop_outbox_change_timers(
    in_timer_key    LONGTEXT CHARACTER SET utf8mb4,
    in_first_at     DATETIME(6),
    in_micros       BIGINT,
    OUT out_seen    BIGINT,
    OUT out_changed BIGINT
) SQL SECURITY INVOKER COMMENT 'made by surehop, version 9'
BEGIN
    DECLARE name VARBINARY(1000) DEFAULT LEFT(CAST(in_timer_key AS BINARY), 1000);
    -- The relay gives the empty key to each due timer that had none, so that key names no due timer.
    DECLARE cancels BOOLEAN DEFAULT in_first_at IS NULL AND in_micros IS NULL;
    DECLARE reaches_due BOOLEAN DEFAULT cancels AND name <> '';
    -- The same named lock as in Rust.
    DECLARE turn VARCHAR(64) DEFAULT CONCAT('surehop', GREATEST(1, CAST(CONV(LEFT(SHA2(CONCAT(
        UNHEX(LPAD(HEX(LENGTH(name)), 16, '0')), name), 256), 16), 16, 10) AS UNSIGNED) & 9223372036854775807));
    DECLARE timer, ignored, fence BIGINT;
    DECLARE due DATETIME(6);
    DECLARE in_snapshot CURSOR FOR
        SELECT id FROM surehop_outbox FORCE INDEX (by_timer_key)
        WHERE timer_key = name
            AND (state = 'pending' AND deliver_at IS NOT NULL OR reaches_due AND state = 'held');
    -- To wait for the relay while it has the index's lock would be a deadlock.
    DECLARE by_now CURSOR FOR
        SELECT id, deliver_at FROM surehop_outbox FORCE INDEX (by_timer_key)
        WHERE timer_key = name
            AND (state = 'pending' AND deliver_at IS NOT NULL OR reaches_due AND state = 'held')
        ORDER BY deliver_at FOR UPDATE SKIP LOCKED;
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN
        DO RELEASE_LOCK(turn);
        RESIGNAL;
    END;
    SET out_seen = 0, out_changed = 0;

    -- So it first waits for whoever has locked them, by their primary key.
    OPEN in_snapshot;
    BEGIN
        DECLARE EXIT HANDLER FOR NOT FOUND CLOSE in_snapshot;
        LOOP
            FETCH in_snapshot INTO timer;
            SELECT COUNT(*) INTO ignored FROM surehop_outbox FORCE INDEX (PRIMARY) WHERE id = timer FOR UPDATE;
            SET out_seen = out_seen + 1;
        END LOOP;
    END;

    -- Only a locking read sees a timer that is newer than the caller's snapshot. It also locks the gaps
    -- beside the key, and then two transactions that each cancel and enqueue would deadlock. These two
    -- rows bound the gaps until the commit, although they are deleted at once. Callers with one key do
    -- that in turn, with falling ids, so that the later one's upper fence waits in the first one's gap.
    DO GET_LOCK(turn, 2);
    SET fence = -4611686018427387904 - 2 * CAST(UUID_SHORT() % (1 << 56) AS SIGNED);
    BEGIN
        -- A caller that may not insert cannot enqueue either.
        DECLARE access_denied CONDITION FOR 1142;
        DECLARE EXIT HANDLER FOR access_denied BEGIN END;
        INSERT INTO surehop_outbox (id, exchange, routing_key, body, timer_key) VALUES
            (fence, '', '', '', CONCAT(LEFT(name, LENGTH(name) - 1), CHAR(ASCII(RIGHT(name, 1)) - 1), x'FF')),
            (fence + 1, '', '', '', CONCAT(name, x'00'));
        -- With `IN`, the server scans a short table, and locks all of it.
        DELETE FROM surehop_outbox WHERE id = fence;
        DELETE FROM surehop_outbox WHERE id = fence + 1;
    END;
    OPEN by_now;
    DO RELEASE_LOCK(turn);
    BEGIN
        DECLARE EXIT HANDLER FOR NOT FOUND CLOSE by_now;
        LOOP
            FETCH by_now INTO timer, due;
            IF cancels THEN
                DELETE FROM surehop_outbox WHERE id = timer;
            ELSE
                SET in_micros = COALESCE(in_micros, TIMESTAMPDIFF(MICROSECOND, due, in_first_at));
                UPDATE surehop_outbox SET deliver_at = due + INTERVAL in_micros MICROSECOND WHERE id = timer;
            END IF;
            SET out_changed = out_changed + 1;
        END LOOP;
    END;
END;

/*!80000 DROP PROCEDURE IF EXISTS surehop_outbox_cancel */ /*M! DO 0 */;
-- 1 if it came in time: the relay has not claimed the timer, and cannot until this transaction ends.
CREATE /*M! OR REPLACE */ PROCEDURE surehop_outbox_cancel(
    in_timer_key LONGTEXT CHARACTER SET utf8mb4
) SQL SECURITY INVOKER COMMENT 'made by surehop, version 9'
BEGIN
    DECLARE seen, deleted BIGINT;
    IF in_timer_key IS NULL THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT = 'invalid timer key: it is NULL';
    END IF;
    /*M!101108 SET STATEMENT innodb_snapshot_isolation = 0 FOR */
    CALL surehop_outbox_change_timers(in_timer_key, NULL, NULL, seen, deleted);
    SELECT deleted > 0 AS in_time;
END;

/*!80000 DROP PROCEDURE IF EXISTS surehop_outbox_withdraw */ /*M! DO 0 */;
-- The same, with the answer 'done', 'too late' or 'not found'. The last is only for a scoped key, and
-- for a caller that may read which of those have fired.
CREATE /*M! OR REPLACE */ PROCEDURE surehop_outbox_withdraw(
    in_timer_key LONGTEXT CHARACTER SET utf8mb4
) SQL SECURITY INVOKER COMMENT 'made by surehop, version 9'
BEGIN
    DECLARE seen, deleted BIGINT;
    DECLARE is_scoped BOOLEAN DEFAULT INSTR(in_timer_key, '::') > 0;
    DECLARE access_denied CONDITION FOR 1142;
    IF COALESCE(LENGTH(in_timer_key), 0) = 0 THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT = 'invalid timer key: it is NULL or empty';
    END IF;
    /*M!101108 SET STATEMENT innodb_snapshot_isolation = 0 FOR */
    CALL surehop_outbox_change_timers(in_timer_key, NULL, NULL, seen, deleted);
    IF deleted > 0 THEN
        SELECT 'done' AS answer;
    ELSEIF seen > 0 OR NOT is_scoped THEN
        SELECT 'too late' AS answer;
    ELSE
        BEGIN
            DECLARE EXIT HANDLER FOR access_denied SELECT 'too late' AS answer;
            SELECT IF(COUNT(*), 'too late', 'not found') AS answer
            FROM surehop_outbox_fired WHERE timer_key = CAST(in_timer_key AS BINARY);
        END;
    END IF;
END;

/*!80000 DROP PROCEDURE IF EXISTS surehop_outbox_reschedule */ /*M! DO 0 */;
-- The first of the key's timers gets this time, in UTC, and the others keep their distance from it.
CREATE /*M! OR REPLACE */ PROCEDURE surehop_outbox_reschedule(
    in_timer_key  LONGTEXT CHARACTER SET utf8mb4,
    in_deliver_at DATETIME(6)
) SQL SECURITY INVOKER COMMENT 'made by surehop, version 9'
BEGIN
    DECLARE seen, changed BIGINT;
    IF in_timer_key IS NULL THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT = 'invalid timer key: it is NULL';
    ELSEIF in_deliver_at IS NULL OR in_deliver_at > UTC_TIMESTAMP(6) + INTERVAL 100 YEAR THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT = 'invalid time: it is NULL, or over 100 years away';
    ELSEIF DAYOFMONTH(in_deliver_at) * MONTH(in_deliver_at) = 0 THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT = 'invalid time: it is no date';
    ELSEIF in_deliver_at > NOW(6) AND in_deliver_at < UTC_TIMESTAMP(6) - INTERVAL 1 MINUTE THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT =
            'invalid time: it seems to be a local one; use UTC_TIMESTAMP(6) in place of NOW()';
    END IF;
    /*M!101108 SET STATEMENT innodb_snapshot_isolation = 0 FOR */
    CALL surehop_outbox_change_timers(in_timer_key, in_deliver_at, NULL, seen, changed);
    SELECT changed > 0 AS in_time;
END;

/*!80000 DROP PROCEDURE IF EXISTS surehop_outbox_shift */ /*M! DO 0 */;
-- 1 if it came in time. Each of the key's timers moves by the same span.
CREATE /*M! OR REPLACE */ PROCEDURE surehop_outbox_shift(
    in_timer_key LONGTEXT CHARACTER SET utf8mb4,
    in_seconds   DOUBLE
) SQL SECURITY INVOKER COMMENT 'made by surehop, version 9'
BEGIN
    DECLARE seen, changed BIGINT;
    IF in_timer_key IS NULL OR in_seconds IS NULL OR ABS(in_seconds) > 100 * 365 * 86400 THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT =
            'invalid shift: it needs a timer key, and a span of at most 100 years';
    END IF;
    /*M!101108 SET STATEMENT innodb_snapshot_isolation = 0 FOR */
    CALL surehop_outbox_change_timers(in_timer_key, NULL, CEIL(in_seconds * 1000000), seen, changed);
    SELECT changed > 0 AS in_time;
END;

/*!80000 DROP PROCEDURE IF EXISTS surehop_outbox_enqueue_keyed */ /*M! DO 0 */;
-- Keeps one timer for the key and the destination. The mode is 'debounce', 'throttle' or 'if absent'. 1 if
-- none waited. The row's id is the negative of their hash, as in Rust, so writers meet on the primary key.
-- Two that waited for a row whose insert is rolled back would deadlock, so a named lock admits one.
CREATE /*M! OR REPLACE */ PROCEDURE surehop_outbox_enqueue_keyed(
    in_mode                 LONGTEXT CHARACTER SET utf8mb4,
    in_exchange             LONGTEXT CHARACTER SET utf8mb4,
    in_routing_key          LONGTEXT CHARACTER SET utf8mb4,
    in_body                 LONGBLOB,
    in_delay_seconds        DOUBLE,
    in_timer_key            LONGTEXT CHARACTER SET utf8mb4,
    in_longest_wait_seconds DOUBLE,
    in_ordering_key         LONGTEXT CHARACTER SET utf8mb4,
    in_content_type         LONGTEXT CHARACTER SET utf8mb4,
    in_headers              LONGTEXT CHARACTER SET utf8mb4
) SQL SECURITY INVOKER COMMENT 'made by surehop, version 9'
BEGIN
    DECLARE keyed_id, is_seen, is_new BIGINT;
    DECLARE due DATETIME(6);
    DECLARE problem VARCHAR(128) DEFAULT CONCAT('invalid message: ', CASE
        WHEN COALESCE(in_mode, '') NOT IN ('debounce', 'throttle', 'if absent')
            THEN 'the mode must be debounce, throttle or if absent'
        WHEN in_exchange IS NULL OR in_routing_key IS NULL OR in_body IS NULL
            OR in_delay_seconds IS NULL OR COALESCE(LENGTH(in_timer_key), 0) = 0
            THEN 'it needs an exchange, a routing key, a body, a delay and a timer key'
        WHEN LENGTH(in_exchange) + LENGTH(in_routing_key) = 0
            THEN 'it has no destination; give an exchange or a queue'
        WHEN LENGTH(in_exchange) > 255 OR LENGTH(in_routing_key) > 255 OR LENGTH(in_timer_key) > 255
            OR LENGTH(in_ordering_key) > 255 OR LENGTH(in_content_type) > 255
            THEN 'a name or key is over the limit of 255 bytes'
        WHEN GREATEST(in_delay_seconds, COALESCE(in_longest_wait_seconds, 0)) > 100 * 365 * 86400
            THEN 'its delay is over the limit of 100 years'
        WHEN in_mode = 'debounce' AND NOT COALESCE(in_longest_wait_seconds >= in_delay_seconds, FALSE)
            THEN 'debounce needs a longest wait that is no shorter than the delay'
        WHEN NOT JSON_VALID(in_headers) OR JSON_TYPE(in_headers) <> 'OBJECT'
            THEN 'headers must be a JSON object'
    END);
    IF problem IS NOT NULL THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT = problem;
    END IF;
    -- A timer that was stored in format 2 has an id from its key alone.
    SELECT MIN(id), COUNT(*) INTO keyed_id, is_seen FROM surehop_outbox FORCE INDEX (by_timer_key)
    WHERE timer_key = CAST(in_timer_key AS BINARY) AND id < 0
        AND CAST(exchange AS BINARY) = CAST(in_exchange AS BINARY)
        AND CAST(routing_key AS BINARY) = CAST(in_routing_key AS BINARY);
    SET keyed_id = COALESCE(keyed_id, -GREATEST(1, CAST(CAST(CONV(LEFT(SHA2(CONCAT(
        UNHEX(LPAD(HEX(LENGTH(in_timer_key)), 16, '0')), CAST(in_timer_key AS BINARY),
        UNHEX(LPAD(HEX(LENGTH(in_exchange)), 16, '0')), CAST(in_exchange AS BINARY),
        UNHEX(LPAD(HEX(LENGTH(in_routing_key)), 16, '0')), CAST(in_routing_key AS BINARY)), 256), 16), 16, 10)
        AS UNSIGNED) & 9223372036854775807 AS SIGNED)));
    SET due = UTC_TIMESTAMP(6) + INTERVAL CEIL(GREATEST(in_delay_seconds, 0) * 1000000) MICROSECOND;

    DO IF(is_seen, 0, GET_LOCK(CONCAT('surehop', keyed_id), 2));
    BEGIN
        DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN
            DO RELEASE_LOCK(CONCAT('surehop', keyed_id));
            RESIGNAL;
        END;
        /*M!101108 SET STATEMENT innodb_snapshot_isolation = 0 FOR */
        INSERT INTO surehop_outbox (id, exchange, routing_key, body, content_type, headers,
                                    ordering_key, timer_key, deliver_at)
        VALUES (keyed_id, in_exchange, in_routing_key, in_body, in_content_type, in_headers,
                in_ordering_key, in_timer_key, due)
        ON DUPLICATE KEY UPDATE attempts = attempts + 1;
        SET is_new = ROW_COUNT() = 1;
    END;
    DO RELEASE_LOCK(CONCAT('surehop', keyed_id));

    IF NOT is_new THEN
        /*M!101108 SET STATEMENT innodb_snapshot_isolation = 0 FOR */
        UPDATE surehop_outbox SET attempts = 0
        WHERE id = keyed_id AND timer_key = CAST(in_timer_key AS BINARY)
            AND deliver_at > UTC_TIMESTAMP(6) - INTERVAL 1 SECOND;
        SET is_new = ROW_COUNT() = 0;
        -- The relay passes over a locked row, and busy writers would keep this one locked for ever. So
        -- an overdue timer becomes a plain one. So does that of another key with the same hash.
        IF is_new THEN
            INSERT INTO surehop_outbox (exchange, routing_key, body, message_id, content_type, headers,
                                        properties, mandatory, ordering_key, timer_key, deliver_at,
                                        state, last_error)
            SELECT exchange, routing_key, body, message_id, content_type, headers,
                   properties, mandatory, ordering_key, timer_key, deliver_at, state, last_error
            FROM surehop_outbox WHERE id = keyed_id;
            DELETE FROM surehop_outbox WHERE id = keyed_id;
            /*M!101108 SET STATEMENT innodb_snapshot_isolation = 0 FOR */
            INSERT INTO surehop_outbox (id, exchange, routing_key, body, content_type, headers,
                                        ordering_key, timer_key, deliver_at)
            VALUES (keyed_id, in_exchange, in_routing_key, in_body, in_content_type, in_headers,
                    in_ordering_key, in_timer_key, due);
        ELSEIF in_mode <> 'if absent' THEN
            /*M!101108 SET STATEMENT innodb_snapshot_isolation = 0 FOR */
            UPDATE surehop_outbox
            SET exchange = in_exchange, routing_key = in_routing_key, body = in_body,
                message_id = UUID(), content_type = in_content_type, headers = in_headers,
                properties = NULL, mandatory = TRUE, ordering_key = in_ordering_key,
                deliver_at = IF(in_mode = 'throttle', deliver_at, LEAST(due,
                    created_at + INTERVAL CEIL(in_longest_wait_seconds * 1000000) MICROSECOND))
            WHERE id = keyed_id;
        END IF;
    END IF;
    SELECT is_new;
END;

/*!80000 DROP PROCEDURE IF EXISTS surehop_inbox_claim_message */ /*M! DO 0 */;
-- As `claim`, for a message's id. It fails if that id was claimed for a message with another digest.
CREATE /*M! OR REPLACE */ PROCEDURE surehop_inbox_claim_message(
    in_consumer   LONGTEXT CHARACTER SET utf8mb4,
    in_message_id LONGTEXT CHARACTER SET utf8mb4,
    in_digest     LONGBLOB
) SQL SECURITY INVOKER COMMENT 'made by surehop, version 9'
BEGIN
    DECLARE is_first, is_reused BOOLEAN;
    IF in_consumer IS NULL OR COALESCE(LENGTH(in_message_id), 0) NOT BETWEEN 1 AND 255
        OR COALESCE(LENGTH(in_digest), 0) NOT BETWEEN 1 AND 64
    THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT =
            'invalid claim: it needs a consumer, a message id of up to 255 bytes, and a digest of up to 64';
    END IF;
    IF LENGTH(in_consumer) > 255 OR INSTR(CAST(in_consumer AS BINARY), x'00') THEN
        SET in_consumer = CONCAT('sha256:', SHA2(in_consumer, 256));
    END IF;
    IF INSTR(CAST(in_message_id AS BINARY), x'00') THEN
        SET in_message_id = CONCAT('sha256:', SHA2(in_message_id, 256));
    END IF;
    /*M!101108 SET STATEMENT innodb_snapshot_isolation = 0 FOR */
    INSERT IGNORE INTO surehop_inbox (consumer, message_key, digest, handled_at)
    VALUES (in_consumer, in_message_id, in_digest, UTC_TIMESTAMP(6));
    SET is_first = ROW_COUNT() > 0;
    IF NOT is_first THEN
        /*M!101108 SET STATEMENT innodb_snapshot_isolation = 0 FOR */
        SELECT COUNT(*) INTO is_reused FROM surehop_inbox
        WHERE consumer = CAST(in_consumer AS BINARY) AND message_key = CAST(in_message_id AS BINARY)
            AND LEFT(digest, LENGTH(in_digest)) <> LEFT(in_digest, LENGTH(digest))
        LOCK IN SHARE MODE;
    END IF;
    IF is_reused THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT = 'reused id: another message with this id was handled';
    END IF;
    SELECT is_first;
END;

/*!80000 DROP PROCEDURE IF EXISTS surehop_inbox_clean */ /*M! DO 0 */;
-- Deletes up to 1,000 of a consumer's old records, and says how many. The longest retention counts that
-- anyone has asked for within that time.
CREATE /*M! OR REPLACE */ PROCEDURE surehop_inbox_clean(
    in_consumer          LONGTEXT CHARACTER SET utf8mb4,
    in_retention_seconds BIGINT
) SQL SECURITY INVOKER COMMENT 'made by surehop, version 9'
BEGIN
    DECLARE micros BIGINT DEFAULT LEAST(in_retention_seconds, 100 * 365 * 86400) * 1000000;
    DECLARE now_micros BIGINT
        DEFAULT TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6));
    IF in_consumer IS NULL OR in_retention_seconds IS NULL OR in_retention_seconds < 0 THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT =
            'invalid clean-up: it needs a consumer, and a retention of zero or more';
    END IF;
    IF LENGTH(in_consumer) > 255 OR INSTR(CAST(in_consumer AS BINARY), x'00') THEN
        SET in_consumer = CONCAT('sha256:', SHA2(in_consumer, 256));
    END IF;
    INSERT INTO surehop_inbox_retentions VALUES (in_consumer, micros, now_micros + micros)
    ON DUPLICATE KEY UPDATE asked_until = now_micros + micros;
    SELECT MAX(retention) INTO micros FROM surehop_inbox_retentions
    WHERE consumer = CAST(in_consumer AS BINARY) AND asked_until >= now_micros;
    -- A scan of the primary key would wait for a running claim, and hold gap locks against new ones.
    DELETE surehop_inbox FROM (
        SELECT consumer, message_key FROM surehop_inbox FORCE INDEX (by_age)
        WHERE consumer = CAST(in_consumer AS BINARY)
            AND handled_at < UTC_TIMESTAMP(6) - INTERVAL micros MICROSECOND
        ORDER BY handled_at LIMIT 1000) AS expired
    STRAIGHT_JOIN surehop_inbox FORCE INDEX (PRIMARY)
        ON surehop_inbox.consumer = expired.consumer AND surehop_inbox.message_key = expired.message_key;
    SELECT ROW_COUNT() AS deleted;
END;

-- A trigger cannot call a procedure that answers, so each has a quiet form: the same without its last
-- `SELECT`. Neither calls the other, as the caller would then need a grant on both.

/*!80000 DROP PROCEDURE IF EXISTS surehop_outbox_enqueue_quiet */ /*M! DO 0 */;
CREATE /*M! OR REPLACE */ PROCEDURE surehop_outbox_enqueue_quiet(
    in_exchange      LONGTEXT CHARACTER SET utf8mb4,
    in_routing_key   LONGTEXT CHARACTER SET utf8mb4,
    in_body          LONGBLOB,
    in_delay_seconds DOUBLE,
    in_timer_key     LONGTEXT CHARACTER SET utf8mb4,
    in_ordering_key  LONGTEXT CHARACTER SET utf8mb4,
    in_message_id    LONGTEXT CHARACTER SET utf8mb4,
    in_content_type  LONGTEXT CHARACTER SET utf8mb4,
    in_headers       LONGTEXT CHARACTER SET utf8mb4
) SQL SECURITY INVOKER COMMENT 'made by surehop, version 9'
BEGIN
    DECLARE problem VARCHAR(128);
    IF in_message_id IS NULL THEN
        SET in_message_id = UUID();
    END IF;
    SET problem = CONCAT('invalid message: ', CASE
        WHEN in_exchange IS NULL OR in_routing_key IS NULL OR in_body IS NULL
            THEN 'the exchange, the routing key and the body cannot be NULL'
        WHEN LENGTH(in_exchange) + LENGTH(in_routing_key) = 0
            THEN 'it has no destination; give an exchange or a queue'
        WHEN LENGTH(in_message_id) = 0 THEN 'its id is empty, so a resend could not be recognised'
        WHEN LENGTH(in_exchange) > 255 OR LENGTH(in_routing_key) > 255 OR LENGTH(in_message_id) > 255
            OR LENGTH(in_timer_key) > 255 OR LENGTH(in_ordering_key) > 255 OR LENGTH(in_content_type) > 255
            THEN 'a name, key or id is over the limit of 255 bytes'
        WHEN in_timer_key IS NOT NULL AND in_delay_seconds IS NULL
            THEN 'it has a timer key but no delay, so it is no timer'
        WHEN in_delay_seconds > 100 * 365 * 86400 THEN 'its delay is over the limit of 100 years'
        WHEN NOT JSON_VALID(in_headers) OR JSON_TYPE(in_headers) <> 'OBJECT'
            THEN 'headers must be a JSON object'
    END);
    IF problem IS NOT NULL THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT = problem;
    END IF;
    INSERT INTO surehop_outbox (exchange, routing_key, body, message_id, content_type, headers,
                                ordering_key, timer_key, deliver_at)
    VALUES (in_exchange, in_routing_key, in_body, in_message_id, in_content_type, in_headers,
            in_ordering_key, in_timer_key,
            UTC_TIMESTAMP(6) + INTERVAL CEIL(GREATEST(in_delay_seconds, 0) * 1000000) MICROSECOND);
END;

/*!80000 DROP PROCEDURE IF EXISTS surehop_outbox_cancel_quiet */ /*M! DO 0 */;
CREATE /*M! OR REPLACE */ PROCEDURE surehop_outbox_cancel_quiet(
    in_timer_key LONGTEXT CHARACTER SET utf8mb4
) SQL SECURITY INVOKER COMMENT 'made by surehop, version 9'
BEGIN
    DECLARE seen, deleted BIGINT;
    IF in_timer_key IS NULL THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT = 'invalid timer key: it is NULL';
    END IF;
    /*M!101108 SET STATEMENT innodb_snapshot_isolation = 0 FOR */
    CALL surehop_outbox_change_timers(in_timer_key, NULL, NULL, seen, deleted);
END;

/*!80000 DROP PROCEDURE IF EXISTS surehop_outbox_withdraw_quiet */ /*M! DO 0 */;
CREATE /*M! OR REPLACE */ PROCEDURE surehop_outbox_withdraw_quiet(
    in_timer_key LONGTEXT CHARACTER SET utf8mb4
) SQL SECURITY INVOKER COMMENT 'made by surehop, version 9'
BEGIN
    DECLARE seen, deleted BIGINT;
    IF COALESCE(LENGTH(in_timer_key), 0) = 0 THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT = 'invalid timer key: it is NULL or empty';
    END IF;
    /*M!101108 SET STATEMENT innodb_snapshot_isolation = 0 FOR */
    CALL surehop_outbox_change_timers(in_timer_key, NULL, NULL, seen, deleted);
END;

/*!80000 DROP PROCEDURE IF EXISTS surehop_outbox_reschedule_quiet */ /*M! DO 0 */;
CREATE /*M! OR REPLACE */ PROCEDURE surehop_outbox_reschedule_quiet(
    in_timer_key  LONGTEXT CHARACTER SET utf8mb4,
    in_deliver_at DATETIME(6)
) SQL SECURITY INVOKER COMMENT 'made by surehop, version 9'
BEGIN
    DECLARE seen, changed BIGINT;
    IF in_timer_key IS NULL THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT = 'invalid timer key: it is NULL';
    ELSEIF in_deliver_at IS NULL OR in_deliver_at > UTC_TIMESTAMP(6) + INTERVAL 100 YEAR THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT = 'invalid time: it is NULL, or over 100 years away';
    ELSEIF DAYOFMONTH(in_deliver_at) * MONTH(in_deliver_at) = 0 THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT = 'invalid time: it is no date';
    ELSEIF in_deliver_at > NOW(6) AND in_deliver_at < UTC_TIMESTAMP(6) - INTERVAL 1 MINUTE THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT =
            'invalid time: it seems to be a local one; use UTC_TIMESTAMP(6) in place of NOW()';
    END IF;
    /*M!101108 SET STATEMENT innodb_snapshot_isolation = 0 FOR */
    CALL surehop_outbox_change_timers(in_timer_key, in_deliver_at, NULL, seen, changed);
END;

/*!80000 DROP PROCEDURE IF EXISTS surehop_outbox_shift_quiet */ /*M! DO 0 */;
CREATE /*M! OR REPLACE */ PROCEDURE surehop_outbox_shift_quiet(
    in_timer_key LONGTEXT CHARACTER SET utf8mb4,
    in_seconds   DOUBLE
) SQL SECURITY INVOKER COMMENT 'made by surehop, version 9'
BEGIN
    DECLARE seen, changed BIGINT;
    IF in_timer_key IS NULL OR in_seconds IS NULL OR ABS(in_seconds) > 100 * 365 * 86400 THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT =
            'invalid shift: it needs a timer key, and a span of at most 100 years';
    END IF;
    /*M!101108 SET STATEMENT innodb_snapshot_isolation = 0 FOR */
    CALL surehop_outbox_change_timers(in_timer_key, NULL, CEIL(in_seconds * 1000000), seen, changed);
END;

/*!80000 DROP PROCEDURE IF EXISTS surehop_outbox_enqueue_keyed_quiet */ /*M! DO 0 */;
CREATE /*M! OR REPLACE */ PROCEDURE surehop_outbox_enqueue_keyed_quiet(
    in_mode                 LONGTEXT CHARACTER SET utf8mb4,
    in_exchange             LONGTEXT CHARACTER SET utf8mb4,
    in_routing_key          LONGTEXT CHARACTER SET utf8mb4,
    in_body                 LONGBLOB,
    in_delay_seconds        DOUBLE,
    in_timer_key            LONGTEXT CHARACTER SET utf8mb4,
    in_longest_wait_seconds DOUBLE,
    in_ordering_key         LONGTEXT CHARACTER SET utf8mb4,
    in_content_type         LONGTEXT CHARACTER SET utf8mb4,
    in_headers              LONGTEXT CHARACTER SET utf8mb4
) SQL SECURITY INVOKER COMMENT 'made by surehop, version 9'
BEGIN
    DECLARE keyed_id, is_seen, is_new BIGINT;
    DECLARE due DATETIME(6);
    DECLARE problem VARCHAR(128) DEFAULT CONCAT('invalid message: ', CASE
        WHEN COALESCE(in_mode, '') NOT IN ('debounce', 'throttle', 'if absent')
            THEN 'the mode must be debounce, throttle or if absent'
        WHEN in_exchange IS NULL OR in_routing_key IS NULL OR in_body IS NULL
            OR in_delay_seconds IS NULL OR COALESCE(LENGTH(in_timer_key), 0) = 0
            THEN 'it needs an exchange, a routing key, a body, a delay and a timer key'
        WHEN LENGTH(in_exchange) + LENGTH(in_routing_key) = 0
            THEN 'it has no destination; give an exchange or a queue'
        WHEN LENGTH(in_exchange) > 255 OR LENGTH(in_routing_key) > 255 OR LENGTH(in_timer_key) > 255
            OR LENGTH(in_ordering_key) > 255 OR LENGTH(in_content_type) > 255
            THEN 'a name or key is over the limit of 255 bytes'
        WHEN GREATEST(in_delay_seconds, COALESCE(in_longest_wait_seconds, 0)) > 100 * 365 * 86400
            THEN 'its delay is over the limit of 100 years'
        WHEN in_mode = 'debounce' AND NOT COALESCE(in_longest_wait_seconds >= in_delay_seconds, FALSE)
            THEN 'debounce needs a longest wait that is no shorter than the delay'
        WHEN NOT JSON_VALID(in_headers) OR JSON_TYPE(in_headers) <> 'OBJECT'
            THEN 'headers must be a JSON object'
    END);
    IF problem IS NOT NULL THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT = problem;
    END IF;
    SELECT MIN(id), COUNT(*) INTO keyed_id, is_seen FROM surehop_outbox FORCE INDEX (by_timer_key)
    WHERE timer_key = CAST(in_timer_key AS BINARY) AND id < 0
        AND CAST(exchange AS BINARY) = CAST(in_exchange AS BINARY)
        AND CAST(routing_key AS BINARY) = CAST(in_routing_key AS BINARY);
    SET keyed_id = COALESCE(keyed_id, -GREATEST(1, CAST(CAST(CONV(LEFT(SHA2(CONCAT(
        UNHEX(LPAD(HEX(LENGTH(in_timer_key)), 16, '0')), CAST(in_timer_key AS BINARY),
        UNHEX(LPAD(HEX(LENGTH(in_exchange)), 16, '0')), CAST(in_exchange AS BINARY),
        UNHEX(LPAD(HEX(LENGTH(in_routing_key)), 16, '0')), CAST(in_routing_key AS BINARY)), 256), 16), 16, 10)
        AS UNSIGNED) & 9223372036854775807 AS SIGNED)));
    SET due = UTC_TIMESTAMP(6) + INTERVAL CEIL(GREATEST(in_delay_seconds, 0) * 1000000) MICROSECOND;

    DO IF(is_seen, 0, GET_LOCK(CONCAT('surehop', keyed_id), 2));
    BEGIN
        DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN
            DO RELEASE_LOCK(CONCAT('surehop', keyed_id));
            RESIGNAL;
        END;
        /*M!101108 SET STATEMENT innodb_snapshot_isolation = 0 FOR */
        INSERT INTO surehop_outbox (id, exchange, routing_key, body, content_type, headers,
                                    ordering_key, timer_key, deliver_at)
        VALUES (keyed_id, in_exchange, in_routing_key, in_body, in_content_type, in_headers,
                in_ordering_key, in_timer_key, due)
        ON DUPLICATE KEY UPDATE attempts = attempts + 1;
        SET is_new = ROW_COUNT() = 1;
    END;
    DO RELEASE_LOCK(CONCAT('surehop', keyed_id));

    IF NOT is_new THEN
        /*M!101108 SET STATEMENT innodb_snapshot_isolation = 0 FOR */
        UPDATE surehop_outbox SET attempts = 0
        WHERE id = keyed_id AND timer_key = CAST(in_timer_key AS BINARY)
            AND deliver_at > UTC_TIMESTAMP(6) - INTERVAL 1 SECOND;
        SET is_new = ROW_COUNT() = 0;
        IF is_new THEN
            INSERT INTO surehop_outbox (exchange, routing_key, body, message_id, content_type, headers,
                                        properties, mandatory, ordering_key, timer_key, deliver_at,
                                        state, last_error)
            SELECT exchange, routing_key, body, message_id, content_type, headers,
                   properties, mandatory, ordering_key, timer_key, deliver_at, state, last_error
            FROM surehop_outbox WHERE id = keyed_id;
            DELETE FROM surehop_outbox WHERE id = keyed_id;
            /*M!101108 SET STATEMENT innodb_snapshot_isolation = 0 FOR */
            INSERT INTO surehop_outbox (id, exchange, routing_key, body, content_type, headers,
                                        ordering_key, timer_key, deliver_at)
            VALUES (keyed_id, in_exchange, in_routing_key, in_body, in_content_type, in_headers,
                    in_ordering_key, in_timer_key, due);
        ELSEIF in_mode <> 'if absent' THEN
            /*M!101108 SET STATEMENT innodb_snapshot_isolation = 0 FOR */
            UPDATE surehop_outbox
            SET exchange = in_exchange, routing_key = in_routing_key, body = in_body,
                message_id = UUID(), content_type = in_content_type, headers = in_headers,
                properties = NULL, mandatory = TRUE, ordering_key = in_ordering_key,
                deliver_at = IF(in_mode = 'throttle', deliver_at, LEAST(due,
                    created_at + INTERVAL CEIL(in_longest_wait_seconds * 1000000) MICROSECOND))
            WHERE id = keyed_id;
        END IF;
    END IF;
END;

/*!80000 DROP PROCEDURE IF EXISTS surehop_inbox_claim_quiet */ /*M! DO 0 */;
CREATE /*M! OR REPLACE */ PROCEDURE surehop_inbox_claim_quiet(
    in_consumer    LONGTEXT CHARACTER SET utf8mb4,
    in_message_key LONGTEXT CHARACTER SET utf8mb4
) SQL SECURITY INVOKER COMMENT 'made by surehop, version 9'
BEGIN
    IF in_consumer IS NULL OR COALESCE(LENGTH(in_message_key), 0) = 0 THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT =
            'invalid claim: it needs a consumer, and the message''s id or another key';
    END IF;
    IF LENGTH(in_consumer) > 255 OR INSTR(CAST(in_consumer AS BINARY), x'00') THEN
        SET in_consumer = CONCAT('sha256:', SHA2(in_consumer, 256));
    END IF;
    IF LENGTH(in_message_key) > 255 OR INSTR(CAST(in_message_key AS BINARY), x'00') THEN
        SET in_message_key = CONCAT('sha256:', SHA2(in_message_key, 256));
    END IF;
    INSERT IGNORE INTO surehop_inbox (consumer, message_key, handled_at)
    VALUES (in_consumer, in_message_key, UTC_TIMESTAMP(6));
END;

/*!80000 DROP PROCEDURE IF EXISTS surehop_inbox_claim_message_quiet */ /*M! DO 0 */;
CREATE /*M! OR REPLACE */ PROCEDURE surehop_inbox_claim_message_quiet(
    in_consumer   LONGTEXT CHARACTER SET utf8mb4,
    in_message_id LONGTEXT CHARACTER SET utf8mb4,
    in_digest     LONGBLOB
) SQL SECURITY INVOKER COMMENT 'made by surehop, version 9'
BEGIN
    DECLARE is_first, is_reused BOOLEAN;
    IF in_consumer IS NULL OR COALESCE(LENGTH(in_message_id), 0) NOT BETWEEN 1 AND 255
        OR COALESCE(LENGTH(in_digest), 0) NOT BETWEEN 1 AND 64
    THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT =
            'invalid claim: it needs a consumer, a message id of up to 255 bytes, and a digest of up to 64';
    END IF;
    IF LENGTH(in_consumer) > 255 OR INSTR(CAST(in_consumer AS BINARY), x'00') THEN
        SET in_consumer = CONCAT('sha256:', SHA2(in_consumer, 256));
    END IF;
    IF INSTR(CAST(in_message_id AS BINARY), x'00') THEN
        SET in_message_id = CONCAT('sha256:', SHA2(in_message_id, 256));
    END IF;
    /*M!101108 SET STATEMENT innodb_snapshot_isolation = 0 FOR */
    INSERT IGNORE INTO surehop_inbox (consumer, message_key, digest, handled_at)
    VALUES (in_consumer, in_message_id, in_digest, UTC_TIMESTAMP(6));
    SET is_first = ROW_COUNT() > 0;
    IF NOT is_first THEN
        /*M!101108 SET STATEMENT innodb_snapshot_isolation = 0 FOR */
        SELECT COUNT(*) INTO is_reused FROM surehop_inbox
        WHERE consumer = CAST(in_consumer AS BINARY) AND message_key = CAST(in_message_id AS BINARY)
            AND LEFT(digest, LENGTH(in_digest)) <> LEFT(in_digest, LENGTH(digest))
        LOCK IN SHARE MODE;
    END IF;
    IF is_reused THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT = 'reused id: another message with this id was handled';
    END IF;
END;

/*!80000 DROP PROCEDURE IF EXISTS surehop_inbox_clean_quiet */ /*M! DO 0 */;
CREATE /*M! OR REPLACE */ PROCEDURE surehop_inbox_clean_quiet(
    in_consumer          LONGTEXT CHARACTER SET utf8mb4,
    in_retention_seconds BIGINT
) SQL SECURITY INVOKER COMMENT 'made by surehop, version 9'
BEGIN
    DECLARE micros BIGINT DEFAULT LEAST(in_retention_seconds, 100 * 365 * 86400) * 1000000;
    DECLARE now_micros BIGINT
        DEFAULT TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6));
    IF in_consumer IS NULL OR in_retention_seconds IS NULL OR in_retention_seconds < 0 THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT =
            'invalid clean-up: it needs a consumer, and a retention of zero or more';
    END IF;
    IF LENGTH(in_consumer) > 255 OR INSTR(CAST(in_consumer AS BINARY), x'00') THEN
        SET in_consumer = CONCAT('sha256:', SHA2(in_consumer, 256));
    END IF;
    INSERT INTO surehop_inbox_retentions VALUES (in_consumer, micros, now_micros + micros)
    ON DUPLICATE KEY UPDATE asked_until = now_micros + micros;
    SELECT MAX(retention) INTO micros FROM surehop_inbox_retentions
    WHERE consumer = CAST(in_consumer AS BINARY) AND asked_until >= now_micros;
    DELETE surehop_inbox FROM (
        SELECT consumer, message_key FROM surehop_inbox FORCE INDEX (by_age)
        WHERE consumer = CAST(in_consumer AS BINARY)
            AND handled_at < UTC_TIMESTAMP(6) - INTERVAL micros MICROSECOND
        ORDER BY handled_at LIMIT 1000) AS expired
    STRAIGHT_JOIN surehop_inbox FORCE INDEX (PRIMARY)
        ON surehop_inbox.consumer = expired.consumer AND surehop_inbox.message_key = expired.message_key;
END;
