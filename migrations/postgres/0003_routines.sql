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
