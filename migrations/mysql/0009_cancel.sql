-- `cancel` also reaches a due timer that waits behind its ordering key, on one body with `withdraw`.
-- This file can run twice.
--
-- MySQL replaces a procedure only by dropping it, which revokes what was granted on it by name.
-- `outbox-relay migrate` carries such grants over. After any other tool, grant EXECUTE on these three
-- procedures to the logins that cancel timers.

-- The server passes over the next line. It makes the command-line client send the file whole.
/*!99999 \d $$ */

/*!80000 DROP PROCEDURE IF EXISTS surehop_outbox_delete_timers */ /*M! DO 0 */;
-- Says how many timers with this key it saw, and how many of those the relay had not claimed by then.
-- Changing rows by a secondary index locks its gaps, and then two transactions that each cancel and
-- enqueue deadlock. So timers are first found without locks, and then deleted by their primary key.
CREATE /*M! OR REPLACE */ PROCEDURE surehop_outbox_delete_timers(
    in_timer_key    LONGTEXT CHARACTER SET utf8mb4,
    OUT out_seen    BIGINT,
    OUT out_deleted BIGINT
) SQL SECURITY INVOKER COMMENT 'made by surehop, version 9'
BEGIN
    DECLARE timer BIGINT;
    -- The relay gives the empty key to each due timer that had none, so that key names no due timer.
    DECLARE timers CURSOR FOR
        SELECT id FROM surehop_outbox FORCE INDEX (by_timer_key)
        WHERE timer_key = CAST(in_timer_key AS BINARY)
            AND (state = 'pending' AND deliver_at IS NOT NULL OR state = 'held' AND timer_key <> '');
    DECLARE EXIT HANDLER FOR NOT FOUND CLOSE timers;
    SET out_seen = 0;
    SET out_deleted = 0;
    OPEN timers;
    LOOP
        FETCH timers INTO timer;
        -- A timer that the relay has claimed has no key any more.
        DELETE surehop_outbox FROM surehop_outbox FORCE INDEX (PRIMARY)
        WHERE id = timer
            AND (state = 'pending' AND deliver_at IS NOT NULL OR state = 'held' AND timer_key IS NOT NULL);
        SET out_deleted = out_deleted + ROW_COUNT();
        SET out_seen = out_seen + 1;
    END LOOP;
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
    CALL surehop_outbox_delete_timers(in_timer_key, seen, deleted);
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
    CALL surehop_outbox_delete_timers(in_timer_key, seen, deleted);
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
