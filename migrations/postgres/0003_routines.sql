-- The outbox's and the inbox's calls as functions, for languages other than Rust. They run with the
-- caller's privileges, in the caller's transaction. This file can run twice, and records no version.

CREATE OR REPLACE FUNCTION surehop_outbox_enqueue(
    exchange text, routing_key text, body bytea,
    delay interval = NULL, timer_key text = NULL, ordering_key text = NULL, message_id text = NULL,
    content_type text = NULL, headers text = NULL, properties text = NULL, mandatory boolean = true
) RETURNS text LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ -- made by surehop
DECLARE
    id CONSTANT text := COALESCE(message_id, gen_random_uuid()::text);
    problem CONSTANT text := CASE
        WHEN exchange IS NULL OR routing_key IS NULL OR body IS NULL
            THEN 'the exchange, the routing key and the body cannot be NULL'
        WHEN exchange = '' AND routing_key = '' THEN 'it has no destination; give an exchange or a queue'
        WHEN id = '' THEN 'its id is empty, so a resend could not be recognised'
        WHEN greatest(octet_length(exchange), octet_length(routing_key), octet_length(id),
                      octet_length(timer_key), octet_length(ordering_key),
                      octet_length(content_type)) > 255
            THEN 'a name, key or id is over the limit of 255 bytes'
        WHEN timer_key IS NOT NULL AND delay IS NULL THEN 'it has a timer key but no delay, so it is no timer'
        WHEN delay > interval '100 years' THEN 'its delay is over the limit of 100 years'
        WHEN json_typeof(headers::json) <> 'object' OR json_typeof(properties::json) <> 'object'
            THEN 'headers and properties must each be a JSON object'
    END;
BEGIN
    IF problem IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'invalid message: ' || problem;
    END IF;
    INSERT INTO surehop_outbox (exchange, routing_key, body, message_id, content_type, headers,
                                properties, mandatory, ordering_key, timer_key, deliver_at)
    VALUES (exchange, routing_key, body, id, content_type, headers,
            properties, mandatory, ordering_key, timer_key, statement_timestamp() + delay);
    RETURN id;
END $$;

-- Without this one, a driver's string would be read as bytea, which takes its backslashes for escapes.
CREATE OR REPLACE FUNCTION surehop_outbox_enqueue(
    exchange text, routing_key text, body text,
    delay interval = NULL, timer_key text = NULL, ordering_key text = NULL, message_id text = NULL,
    content_type text = NULL, headers text = NULL, properties text = NULL, mandatory boolean = true
) RETURNS text LANGUAGE sql SET search_path FROM CURRENT AS $$ -- made by surehop
    SELECT surehop_outbox_enqueue(exchange, routing_key, convert_to(body, 'UTF8'), delay, timer_key,
                                  ordering_key, message_id, content_type, headers, properties, mandatory)
$$;

-- True if it came in time: the relay has not taken the timer, and cannot until this transaction ends.
CREATE OR REPLACE FUNCTION surehop_outbox_cancel(timer_key text)
RETURNS boolean LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ -- made by surehop
BEGIN
    IF timer_key IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'invalid timer key: it is NULL';
    END IF;
    DELETE FROM surehop_outbox AS timer
    WHERE timer.timer_key = $1 AND timer.state = 'pending' AND timer.deliver_at IS NOT NULL;
    RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION surehop_outbox_reschedule(timer_key text, deliver_at timestamptz)
RETURNS boolean LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ -- made by surehop
BEGIN
    IF timer_key IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'invalid timer key: it is NULL';
    ELSIF deliver_at IS NULL OR deliver_at > statement_timestamp() + interval '100 years' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'invalid time: it is NULL, or over 100 years away';
    END IF;
    UPDATE surehop_outbox AS timer SET deliver_at = greatest($2, 'epoch')
    WHERE timer.timer_key = $1 AND timer.state = 'pending' AND timer.deliver_at IS NOT NULL;
    RETURN FOUND;
END $$;

-- True if it came in time. Each of the key's timers moves by the same span.
CREATE OR REPLACE FUNCTION surehop_outbox_shift(timer_key text, span interval)
RETURNS boolean LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ -- made by surehop
BEGIN
    IF timer_key IS NULL OR span IS NULL OR greatest(span, -span) > interval '100 years' THEN
        RAISE invalid_parameter_value USING MESSAGE =
            'invalid shift: it needs a timer key, and a span of at most 100 years';
    END IF;
    UPDATE surehop_outbox AS timer SET deliver_at = greatest(timer.deliver_at + span, 'epoch')
    WHERE timer.timer_key = $1 AND timer.state = 'pending' AND timer.deliver_at IS NOT NULL;
    RETURN FOUND;
END $$;

-- 'done', 'too late' or, only for a scoped key, 'not found'. It also reaches a timer that is held.
CREATE OR REPLACE FUNCTION surehop_outbox_withdraw(timer_key text)
RETURNS text LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ -- made by surehop
BEGIN
    IF COALESCE(timer_key, '') = '' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'invalid timer key: it is NULL or empty';
    END IF;
    DELETE FROM surehop_outbox AS timer
    WHERE timer.timer_key = $1
        AND (timer.state = 'pending' AND timer.deliver_at IS NOT NULL OR timer.state = 'held');
    IF FOUND THEN
        RETURN 'done';
    ELSIF strpos(timer_key, '::') = 0 THEN
        RETURN 'too late';
    END IF;
    PERFORM FROM surehop_outbox_fired AS fired WHERE fired.timer_key = $1 LIMIT 1;
    RETURN CASE WHEN FOUND THEN 'too late' ELSE 'not found' END;
END $$;

-- Keeps one timer for the key. `mode` is 'debounce', 'throttle' or 'if absent'. True if none waited.
-- The row's id is the negative of the key's hash, as in Rust, so writers meet on the primary key.
CREATE OR REPLACE FUNCTION surehop_outbox_enqueue_keyed(
    mode text, exchange text, routing_key text, body text, delay interval, timer_key text,
    longest_wait interval = NULL, ordering_key text = NULL, content_type text = NULL, headers text = NULL
) RETURNS boolean LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ -- made by surehop
DECLARE
    key_bytes CONSTANT bytea := convert_to(timer_key, 'UTF8');
    digest CONSTANT bytea := sha256(int8send(octet_length(key_bytes)::bigint) || key_bytes);
    keyed_id CONSTANT bigint :=
        -greatest(1, ('x' || left(encode(digest, 'hex'), 16))::bit(64)::bigint & 9223372036854775807);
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

-- True for the first transaction that commits this key. It waits for one that is claiming it too.
-- Text of over 255 bytes is stored as its digest, as the inbox in Rust does.
CREATE OR REPLACE FUNCTION surehop_inbox_claim(consumer text, message_key text)
RETURNS boolean LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ -- made by surehop
BEGIN
    IF consumer IS NULL OR COALESCE(message_key, '') = '' THEN
        RAISE invalid_parameter_value USING MESSAGE =
            'invalid claim: it needs a consumer, and the message''s id or another key';
    END IF;
    INSERT INTO surehop_inbox (consumer, message_key, handled_at)
    VALUES (CASE WHEN octet_length($1) <= 255 THEN $1
                 ELSE 'sha256:' || encode(sha256(convert_to($1, 'UTF8')), 'hex') END,
            CASE WHEN octet_length($2) <= 255 THEN $2
                 ELSE 'sha256:' || encode(sha256(convert_to($2, 'UTF8')), 'hex') END,
            statement_timestamp())
    ON CONFLICT DO NOTHING;
    RETURN FOUND;
END $$;

-- Deletes up to 1,000 of a consumer's old records, and says how many.
CREATE OR REPLACE FUNCTION surehop_inbox_clean(consumer text, retention interval = '7 days')
RETURNS bigint LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ -- made by surehop
DECLARE
    deleted bigint;
BEGIN
    IF consumer IS NULL OR retention IS NULL OR retention < interval '0' THEN
        RAISE invalid_parameter_value USING MESSAGE =
            'invalid clean-up: it needs a consumer, and a retention of zero or more';
    END IF;
    DELETE FROM surehop_inbox WHERE ctid = ANY(ARRAY(
        SELECT record.ctid FROM surehop_inbox AS record
        WHERE record.consumer = CASE WHEN octet_length($1) <= 255 THEN $1
                ELSE 'sha256:' || encode(sha256(convert_to($1, 'UTF8')), 'hex') END
            AND record.handled_at < statement_timestamp() - retention
        ORDER BY record.handled_at LIMIT 1000));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN deleted;
END $$;
