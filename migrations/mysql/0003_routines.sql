-- The outbox's and the inbox's calls as procedures, for languages other than Rust. They run with the
-- caller's privileges, in the caller's transaction, and each answers with one row.
-- This file records no version. From MySQL 8.0.29, and on MariaDB, it can run twice.

-- The server passes over the next line. It makes the command-line client send the file whole.
/*!99999 \d $$ */

CREATE PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ surehop_outbox_enqueue(
    in_exchange      LONGTEXT CHARACTER SET utf8mb4,
    in_routing_key   LONGTEXT CHARACTER SET utf8mb4,
    in_body          LONGBLOB,
    in_delay_seconds DOUBLE,
    in_timer_key     LONGTEXT CHARACTER SET utf8mb4,
    in_ordering_key  LONGTEXT CHARACTER SET utf8mb4,
    in_message_id    LONGTEXT CHARACTER SET utf8mb4,
    in_content_type  LONGTEXT CHARACTER SET utf8mb4,
    in_headers       LONGTEXT CHARACTER SET utf8mb4
) SQL SECURITY INVOKER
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
    SELECT in_message_id AS message_id;
END;

-- 1 if it came in time: the relay has not taken the timer, and cannot until this transaction ends.
-- Changing rows by a secondary index locks its gaps, and then two transactions that each cancel and
-- enqueue deadlock. So timers are first found without locks, and then changed by their primary key.
CREATE PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ surehop_outbox_cancel(
    in_timer_key LONGTEXT CHARACTER SET utf8mb4
) SQL SECURITY INVOKER
BEGIN
    DECLARE timer, changed BIGINT DEFAULT 0;
    DECLARE timers CURSOR FOR
        SELECT id FROM surehop_outbox FORCE INDEX (by_timer_key)
        WHERE timer_key = CAST(in_timer_key AS BINARY) AND state = 'pending' AND deliver_at IS NOT NULL;
    IF in_timer_key IS NULL THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT = 'invalid timer key: it is NULL';
    END IF;
    OPEN timers;
    BEGIN
        DECLARE EXIT HANDLER FOR NOT FOUND CLOSE timers;
        LOOP
            FETCH timers INTO timer;
            DELETE surehop_outbox FROM surehop_outbox FORCE INDEX (PRIMARY)
            WHERE id = timer AND state = 'pending' AND deliver_at IS NOT NULL;
            SET changed = changed + ROW_COUNT();
        END LOOP;
    END;
    SELECT changed > 0 AS in_time;
END;

-- The time is in UTC. ROW_COUNT() would leave out a timer that is at that time already.
CREATE PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ surehop_outbox_reschedule(
    in_timer_key  LONGTEXT CHARACTER SET utf8mb4,
    in_deliver_at DATETIME(6)
) SQL SECURITY INVOKER
BEGIN
    DECLARE timer, waits, changed BIGINT DEFAULT 0;
    DECLARE timers CURSOR FOR
        SELECT id FROM surehop_outbox FORCE INDEX (by_timer_key)
        WHERE timer_key = CAST(in_timer_key AS BINARY) AND state = 'pending' AND deliver_at IS NOT NULL;
    IF in_timer_key IS NULL THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT = 'invalid timer key: it is NULL';
    ELSEIF in_deliver_at IS NULL OR in_deliver_at > UTC_TIMESTAMP(6) + INTERVAL 100 YEAR THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT = 'invalid time: it is NULL, or over 100 years away';
    END IF;
    OPEN timers;
    BEGIN
        DECLARE EXIT HANDLER FOR NOT FOUND CLOSE timers;
        LOOP
            FETCH timers INTO timer;
            SELECT COUNT(*) INTO waits FROM surehop_outbox FORCE INDEX (PRIMARY)
            WHERE id = timer AND state = 'pending' AND deliver_at IS NOT NULL FOR UPDATE;
            IF waits THEN
                UPDATE surehop_outbox SET deliver_at = in_deliver_at WHERE id = timer;
                SET changed = changed + 1;
            END IF;
        END LOOP;
    END;
    SELECT changed > 0 AS in_time;
END;

-- 1 if it came in time. Each of the key's timers moves by the same span.
CREATE PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ surehop_outbox_shift(
    in_timer_key LONGTEXT CHARACTER SET utf8mb4,
    in_seconds   DOUBLE
) SQL SECURITY INVOKER
BEGIN
    DECLARE timer, waits, changed BIGINT DEFAULT 0;
    DECLARE timers CURSOR FOR
        SELECT id FROM surehop_outbox FORCE INDEX (by_timer_key)
        WHERE timer_key = CAST(in_timer_key AS BINARY) AND state = 'pending' AND deliver_at IS NOT NULL;
    IF in_timer_key IS NULL OR in_seconds IS NULL OR ABS(in_seconds) > 100 * 365 * 86400 THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT =
            'invalid shift: it needs a timer key, and a span of at most 100 years';
    END IF;
    OPEN timers;
    BEGIN
        DECLARE EXIT HANDLER FOR NOT FOUND CLOSE timers;
        LOOP
            FETCH timers INTO timer;
            SELECT COUNT(*) INTO waits FROM surehop_outbox FORCE INDEX (PRIMARY)
            WHERE id = timer AND state = 'pending' AND deliver_at IS NOT NULL FOR UPDATE;
            IF waits THEN
                UPDATE surehop_outbox
                SET deliver_at = deliver_at + INTERVAL CEIL(in_seconds * 1000000) MICROSECOND
                WHERE id = timer;
                SET changed = changed + 1;
            END IF;
        END LOOP;
    END;
    SELECT changed > 0 AS in_time;
END;

-- 'done', 'too late' or, only for a scoped key, 'not found'. It also reaches a timer that is held.
CREATE PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ surehop_outbox_withdraw(
    in_timer_key LONGTEXT CHARACTER SET utf8mb4
) SQL SECURITY INVOKER
BEGIN
    DECLARE timer, seen, changed BIGINT DEFAULT 0;
    DECLARE timers CURSOR FOR
        SELECT id FROM surehop_outbox FORCE INDEX (by_timer_key)
        WHERE timer_key = CAST(in_timer_key AS BINARY)
            AND (state = 'pending' AND deliver_at IS NOT NULL OR state = 'held');
    IF COALESCE(LENGTH(in_timer_key), 0) = 0 THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT = 'invalid timer key: it is NULL or empty';
    END IF;
    OPEN timers;
    BEGIN
        DECLARE EXIT HANDLER FOR NOT FOUND CLOSE timers;
        LOOP
            FETCH timers INTO timer;
            DELETE surehop_outbox FROM surehop_outbox FORCE INDEX (PRIMARY)
            WHERE id = timer AND timer_key IS NOT NULL
                AND (state = 'pending' AND deliver_at IS NOT NULL OR state = 'held');
            SET changed = changed + ROW_COUNT(), seen = 1;
        END LOOP;
    END;
    IF changed > 0 THEN
        SELECT 'done' AS answer;
    ELSEIF seen OR INSTR(in_timer_key, '::') = 0 THEN
        SELECT 'too late' AS answer;
    ELSE
        SELECT IF(COUNT(*), 'too late', 'not found') AS answer
        FROM surehop_outbox_fired WHERE timer_key = CAST(in_timer_key AS BINARY);
    END IF;
END;

-- Keeps one timer for the key. The mode is 'debounce', 'throttle' or 'if absent'. 1 if none waited.
-- The row's id is the negative of the key's hash, as in Rust, so writers meet on the primary key.
-- Two that waited for a row whose insert is rolled back would deadlock, so a named lock admits one.
CREATE PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ surehop_outbox_enqueue_keyed(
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
) SQL SECURITY INVOKER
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
    SET keyed_id = -GREATEST(1, CAST(CAST(CONV(LEFT(SHA2(CONCAT(
        UNHEX(LPAD(HEX(LENGTH(in_timer_key)), 16, '0')), CAST(in_timer_key AS BINARY)), 256), 16), 16, 10)
        AS UNSIGNED) & 9223372036854775807 AS SIGNED));
    SET due = UTC_TIMESTAMP(6) + INTERVAL CEIL(GREATEST(in_delay_seconds, 0) * 1000000) MICROSECOND;

    SELECT COUNT(*) INTO is_seen FROM surehop_outbox WHERE id = keyed_id;
    DO IF(is_seen, 0, GET_LOCK(CONCAT('surehop', keyed_id), 2));
    BEGIN
        DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN
            DO RELEASE_LOCK(CONCAT('surehop', keyed_id));
            RESIGNAL;
        END;
        INSERT INTO surehop_outbox (id, exchange, routing_key, body, content_type, headers,
                                    ordering_key, timer_key, deliver_at)
        VALUES (keyed_id, in_exchange, in_routing_key, in_body, in_content_type, in_headers,
                in_ordering_key, in_timer_key, due)
        ON DUPLICATE KEY UPDATE attempts = attempts + 1;
        SET is_new = ROW_COUNT() = 1;
    END;
    DO RELEASE_LOCK(CONCAT('surehop', keyed_id));

    IF NOT is_new THEN
        UPDATE surehop_outbox SET attempts = 0
        WHERE id = keyed_id AND timer_key = CAST(in_timer_key AS BINARY)
            AND deliver_at > UTC_TIMESTAMP(6) - INTERVAL 1 SECOND;
        SET is_new = ROW_COUNT() = 0;
        -- The relay passes over a locked row, and busy writers would keep this one locked for ever. So
        -- an overdue timer becomes a plain one. So does that of another key with the same hash.
        IF is_new THEN
            INSERT INTO surehop_outbox (exchange, routing_key, body, message_id, content_type, headers,
                                        properties, mandatory, ordering_key, timer_key, deliver_at)
            SELECT exchange, routing_key, body, message_id, content_type, headers,
                   properties, mandatory, ordering_key, timer_key, deliver_at
            FROM surehop_outbox WHERE id = keyed_id;
            DELETE FROM surehop_outbox WHERE id = keyed_id;
            INSERT INTO surehop_outbox (id, exchange, routing_key, body, content_type, headers,
                                        ordering_key, timer_key, deliver_at)
            VALUES (keyed_id, in_exchange, in_routing_key, in_body, in_content_type, in_headers,
                    in_ordering_key, in_timer_key, due);
        ELSEIF in_mode <> 'if absent' THEN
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

-- 1 for the first transaction that commits this key. It waits for one that is claiming it too.
-- Text that is over 255 bytes or holds a NUL is stored as its digest, as the inbox in Rust does.
CREATE PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ surehop_inbox_claim(
    in_consumer    LONGTEXT CHARACTER SET utf8mb4,
    in_message_key LONGTEXT CHARACTER SET utf8mb4
) SQL SECURITY INVOKER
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
    SELECT ROW_COUNT() > 0 AS is_first;
END;

-- Deletes up to 1,000 of a consumer's old records, and says how many.
CREATE PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ surehop_inbox_clean(
    in_consumer          LONGTEXT CHARACTER SET utf8mb4,
    in_retention_seconds BIGINT
) SQL SECURITY INVOKER
BEGIN
    IF in_consumer IS NULL OR in_retention_seconds IS NULL OR in_retention_seconds < 0 THEN
        SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT =
            'invalid clean-up: it needs a consumer, and a retention of zero or more';
    END IF;
    IF LENGTH(in_consumer) > 255 OR INSTR(CAST(in_consumer AS BINARY), x'00') THEN
        SET in_consumer = CONCAT('sha256:', SHA2(in_consumer, 256));
    END IF;
    -- A scan of the primary key would wait for a running claim, and hold gap locks against new ones.
    DELETE surehop_inbox FROM (
        SELECT consumer, message_key FROM surehop_inbox FORCE INDEX (by_age)
        WHERE consumer = CAST(in_consumer AS BINARY)
            AND handled_at < UTC_TIMESTAMP(6) - INTERVAL in_retention_seconds SECOND
        ORDER BY handled_at LIMIT 1000) AS expired
    STRAIGHT_JOIN surehop_inbox FORCE INDEX (PRIMARY)
        ON surehop_inbox.consumer = expired.consumer AND surehop_inbox.message_key = expired.message_key;
    SELECT ROW_COUNT() AS deleted;
END;
