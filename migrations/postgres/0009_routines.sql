-- The functions for timers and claims, in place of those of file 3. Replacing a function keeps its
-- grants. This file can run twice.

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

-- The first of the key's timers gets this time, and the others keep their distance from it.
CREATE OR REPLACE FUNCTION surehop_outbox_reschedule(timer_key text, deliver_at timestamptz)
RETURNS boolean LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ -- made by surehop, version 9
BEGIN
    IF timer_key IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'invalid timer key: it is NULL';
    ELSIF deliver_at IS NULL OR deliver_at > statement_timestamp() + interval '100 years' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'invalid time: it is NULL, or over 100 years away';
    END IF;
    WITH series AS (
        SELECT timer.id, extract(epoch FROM least(timer.deliver_at, '9999-01-01')) AS seconds
        FROM surehop_outbox AS timer
        WHERE timer.timer_key = $1 AND timer.state = 'pending' AND timer.deliver_at IS NOT NULL FOR UPDATE)
    UPDATE surehop_outbox AS timer
    SET deliver_at = greatest($2, 'epoch') + (seconds - (SELECT min(seconds) FROM series)) * interval '1 second'
    FROM series WHERE timer.id = series.id;
    RETURN FOUND;
END $$;

-- Keeps one timer for the key and the destination. `mode` is 'debounce', 'throttle' or 'if absent'. True if
-- none waited. The row's id is the negative of their hash, as in Rust, so writers meet on the primary key.
CREATE OR REPLACE FUNCTION surehop_outbox_enqueue_keyed(
    mode text, exchange text, routing_key text, body text, delay interval, timer_key text,
    longest_wait interval = NULL, ordering_key text = NULL, content_type text = NULL, headers text = NULL
) RETURNS boolean LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ -- made by surehop, version 9
DECLARE
    digest CONSTANT bytea := (
        SELECT sha256(string_agg(int8send(octet_length(bytes)::bigint) || bytes, '' ORDER BY place))
        FROM unnest(ARRAY[timer_key, exchange, routing_key]) WITH ORDINALITY AS part (name, place),
            convert_to(name, 'UTF8') AS bytes);
    -- A timer that was stored in format 2 has an id from its key alone.
    keyed_id CONSTANT bigint := COALESCE(
        (SELECT min(timer.id + 0) FROM surehop_outbox AS timer
         WHERE timer.timer_key = $6 AND -timer.id > 0 AND timer.exchange = $2 AND timer.routing_key = $3),
        -greatest(1, ('x' || left(encode(digest, 'hex'), 16))::bit(64)::bigint & 9223372036854775807));
    id_of_message CONSTANT text := gen_random_uuid()::text;
    problem CONSTANT text := CASE
        WHEN COALESCE(mode, '') NOT IN ('debounce', 'throttle', 'if absent')
            THEN 'the mode must be debounce, throttle or if absent'
        WHEN num_nulls(exchange, routing_key, body, delay, NULLIF(timer_key, '')) > 0
            THEN 'it needs an exchange, a routing key, a body, a delay and a timer key'
        WHEN exchange = '' AND routing_key = '' THEN 'it has no destination; give an exchange or a queue'
        WHEN greatest(octet_length(exchange), octet_length(routing_key), octet_length(timer_key),
                      octet_length(ordering_key), octet_length(content_type)) > 255
            THEN 'a name or key is over the limit of 255 bytes'
        WHEN greatest(delay, longest_wait) > interval '100 years'
            THEN 'its delay is over the limit of 100 years'
        WHEN mode = 'debounce' AND NOT COALESCE(longest_wait >= delay, false)
            THEN 'debounce needs a longest wait that is no shorter than the delay'
        WHEN json_typeof(headers::json) <> 'object' THEN 'headers must be a JSON object'
    END;
BEGIN
    IF problem IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'invalid message: ' || problem;
    END IF;
    INSERT INTO surehop_outbox (id, exchange, routing_key, body, message_id, content_type, headers,
                                ordering_key, timer_key, deliver_at)
    VALUES (keyed_id, exchange, routing_key, convert_to(body, 'UTF8'), id_of_message, content_type,
            headers, ordering_key, timer_key, statement_timestamp() + delay)
    ON CONFLICT (id) DO UPDATE SET attempts = 0 WHERE false;
    IF FOUND THEN
        RETURN true;
    END IF;
    -- The relay passes over a locked row, and busy writers would keep this one locked for ever. So an
    -- overdue timer becomes a plain one. So does that of another key with the same hash.
    UPDATE surehop_outbox AS timer SET id = DEFAULT
    WHERE timer.id = keyed_id
        AND (timer.timer_key <> $6 OR timer.deliver_at <= statement_timestamp() - interval '1 second');
    IF FOUND THEN
        INSERT INTO surehop_outbox (id, exchange, routing_key, body, message_id, content_type, headers,
                                    ordering_key, timer_key, deliver_at)
        VALUES (keyed_id, exchange, routing_key, convert_to(body, 'UTF8'), id_of_message, content_type,
                headers, ordering_key, timer_key, statement_timestamp() + delay);
        RETURN true;
    END IF;
    UPDATE surehop_outbox AS timer
    SET exchange = $2, routing_key = $3, body = convert_to($4, 'UTF8'), message_id = id_of_message,
        ordering_key = $8, content_type = $9, headers = $10, properties = NULL, mandatory = true,
        deliver_at = CASE mode WHEN 'throttle' THEN timer.deliver_at
                     ELSE least(statement_timestamp() + delay, timer.created_at + longest_wait) END
    WHERE timer.id = keyed_id AND mode <> 'if absent';
    RETURN false;
END $$;

-- As `claim`, for a message's id. It fails if that id was claimed for a message with another digest.
CREATE OR REPLACE FUNCTION surehop_inbox_claim_message(consumer text, message_id text, digest text)
RETURNS boolean LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ -- made by surehop, version 9
DECLARE
    name CONSTANT text := CASE WHEN octet_length($1) <= 255 THEN $1
                          ELSE 'sha256:' || encode(sha256(convert_to($1, 'UTF8')), 'hex') END;
BEGIN
    IF consumer IS NULL OR COALESCE(octet_length(message_id), 0) NOT BETWEEN 1 AND 255
        OR COALESCE(octet_length(digest), 0) NOT BETWEEN 1 AND 64
    THEN
        RAISE invalid_parameter_value USING MESSAGE =
            'invalid claim: it needs a consumer, a message id of up to 255 bytes, and a digest of up to 64';
    END IF;
    INSERT INTO surehop_inbox (consumer, message_key, digest, handled_at)
    VALUES (name, $2, $3, statement_timestamp()) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        RETURN true;
    END IF;
    PERFORM FROM surehop_inbox AS record WHERE record.consumer = name AND record.message_key = $2
        AND NOT starts_with(record.digest, $3) AND NOT starts_with($3, record.digest);
    IF FOUND THEN
        RAISE invalid_parameter_value USING MESSAGE = 'reused id: another message with this id was handled';
    END IF;
    RETURN false;
END $$;

-- Deletes up to 1,000 of a consumer's old records, and says how many. The longest retention counts that
-- anyone has asked for within that time.
CREATE OR REPLACE FUNCTION surehop_inbox_clean(consumer text, retention interval = '7 days')
RETURNS bigint LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ -- made by surehop, version 9
DECLARE
    name CONSTANT text := CASE WHEN octet_length($1) <= 255 THEN $1
                          ELSE 'sha256:' || encode(sha256(convert_to($1, 'UTF8')), 'hex') END;
    now_micros CONSTANT bigint := 1e6 * extract(epoch FROM statement_timestamp());
    micros bigint := 1e6 * extract(epoch FROM retention);
    deleted bigint;
BEGIN
    IF consumer IS NULL OR retention IS NULL OR retention < interval '0' THEN
        RAISE invalid_parameter_value USING MESSAGE =
            'invalid clean-up: it needs a consumer, and a retention of zero or more';
    END IF;
    INSERT INTO surehop_inbox_retentions VALUES (name, micros, now_micros + micros)
    ON CONFLICT ON CONSTRAINT surehop_inbox_retentions_pkey DO UPDATE SET asked_until = excluded.asked_until;
    SELECT max(asked.retention) INTO micros FROM surehop_inbox_retentions AS asked
    WHERE asked.consumer = name AND asked.asked_until >= now_micros;
    DELETE FROM surehop_inbox WHERE ctid = ANY(ARRAY(
        SELECT record.ctid FROM surehop_inbox AS record
        WHERE record.consumer = name
            AND record.handled_at < statement_timestamp() - micros * interval '1 microsecond'
        ORDER BY record.handled_at LIMIT 1000));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN deleted;
END $$;
