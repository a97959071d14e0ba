-- `cancel` also reaches a due timer that waits behind its ordering key, and `withdraw` builds on it.
-- Replacing a function keeps its grants. This file can run twice.

-- True if it came in time: the relay has not claimed the timer, and cannot until this transaction ends.
CREATE OR REPLACE FUNCTION surehop_outbox_cancel(timer_key text)
RETURNS boolean LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ -- made by surehop, version 9
BEGIN
    IF timer_key IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'invalid timer key: it is NULL';
    END IF;
    -- The relay gives the empty key to each due timer that had none, so that key names no due timer.
    DELETE FROM surehop_outbox AS timer
    WHERE timer.timer_key = $1
        AND (timer.state = 'pending' AND timer.deliver_at IS NOT NULL
            OR timer.state = 'held' AND timer.timer_key <> '');
    RETURN FOUND;
END $$;

-- The same, with the answer 'done', 'too late' or 'not found'. The last is only for a scoped key, and
-- for a caller that may read which of those have fired.
CREATE OR REPLACE FUNCTION surehop_outbox_withdraw(timer_key text)
RETURNS text LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ -- made by surehop, version 9
DECLARE
    is_scoped CONSTANT boolean := strpos(timer_key, '::') > 0;
BEGIN
    IF COALESCE(timer_key, '') = '' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'invalid timer key: it is NULL or empty';
    END IF;
    IF surehop_outbox_cancel(timer_key) THEN
        RETURN 'done';
    END IF;
    IF NOT is_scoped OR NOT has_table_privilege('surehop_outbox_fired', 'SELECT') THEN
        RETURN 'too late';
    END IF;
    PERFORM FROM surehop_outbox_fired AS fired WHERE fired.timer_key = $1 LIMIT 1;
    RETURN CASE WHEN FOUND THEN 'too late' ELSE 'not found' END;
END $$;
