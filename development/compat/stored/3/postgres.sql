--
-- PostgreSQL database dump
--


-- Dumped from database version 18.6
-- Dumped by pg_dump version 18.6

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET transaction_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: surehop_inbox_claim(text, text); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.surehop_inbox_claim(consumer text, message_key text) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'public'
    AS $_$ -- made by surehop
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
END $_$;


--
-- Name: surehop_inbox_clean(text, interval); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.surehop_inbox_clean(consumer text, retention interval DEFAULT '7 days'::interval) RETURNS bigint
    LANGUAGE plpgsql
    SET search_path TO 'public'
    AS $_$ -- made by surehop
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
END $_$;


--
-- Name: surehop_outbox_cancel(text); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.surehop_outbox_cancel(timer_key text) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'public'
    AS $_$ -- made by surehop, version 9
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
END $_$;


--
-- Name: surehop_outbox_enqueue(text, text, bytea, interval, text, text, text, text, text, text, boolean); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.surehop_outbox_enqueue(exchange text, routing_key text, body bytea, delay interval DEFAULT NULL::interval, timer_key text DEFAULT NULL::text, ordering_key text DEFAULT NULL::text, message_id text DEFAULT NULL::text, content_type text DEFAULT NULL::text, headers text DEFAULT NULL::text, properties text DEFAULT NULL::text, mandatory boolean DEFAULT true) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'public'
    AS $$ -- made by surehop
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


--
-- Name: surehop_outbox_enqueue(text, text, text, interval, text, text, text, text, text, text, boolean); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.surehop_outbox_enqueue(exchange text, routing_key text, body text, delay interval DEFAULT NULL::interval, timer_key text DEFAULT NULL::text, ordering_key text DEFAULT NULL::text, message_id text DEFAULT NULL::text, content_type text DEFAULT NULL::text, headers text DEFAULT NULL::text, properties text DEFAULT NULL::text, mandatory boolean DEFAULT true) RETURNS text
    LANGUAGE sql
    SET search_path TO 'public'
    AS $$ -- made by surehop
    SELECT surehop_outbox_enqueue(exchange, routing_key, convert_to(body, 'UTF8'), delay, timer_key,
                                  ordering_key, message_id, content_type, headers, properties, mandatory)
$$;


--
-- Name: surehop_outbox_enqueue_keyed(text, text, text, text, interval, text, interval, text, text, text); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.surehop_outbox_enqueue_keyed(mode text, exchange text, routing_key text, body text, delay interval, timer_key text, longest_wait interval DEFAULT NULL::interval, ordering_key text DEFAULT NULL::text, content_type text DEFAULT NULL::text, headers text DEFAULT NULL::text) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'public'
    AS $_$ -- made by surehop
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
END $_$;


--
-- Name: surehop_outbox_reschedule(text, timestamp with time zone); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.surehop_outbox_reschedule(timer_key text, deliver_at timestamp with time zone) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'public'
    AS $_$ -- made by surehop
BEGIN
    IF timer_key IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'invalid timer key: it is NULL';
    ELSIF deliver_at IS NULL OR deliver_at > statement_timestamp() + interval '100 years' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'invalid time: it is NULL, or over 100 years away';
    END IF;
    UPDATE surehop_outbox AS timer SET deliver_at = greatest($2, 'epoch')
    WHERE timer.timer_key = $1 AND timer.state = 'pending' AND timer.deliver_at IS NOT NULL;
    RETURN FOUND;
END $_$;


--
-- Name: surehop_outbox_shift(text, interval); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.surehop_outbox_shift(timer_key text, span interval) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'public'
    AS $_$ -- made by surehop
BEGIN
    IF timer_key IS NULL OR span IS NULL OR greatest(span, -span) > interval '100 years' THEN
        RAISE invalid_parameter_value USING MESSAGE =
            'invalid shift: it needs a timer key, and a span of at most 100 years';
    END IF;
    UPDATE surehop_outbox AS timer SET deliver_at = greatest(timer.deliver_at + span, 'epoch')
    WHERE timer.timer_key = $1 AND timer.state = 'pending' AND timer.deliver_at IS NOT NULL;
    RETURN FOUND;
END $_$;


--
-- Name: surehop_outbox_withdraw(text); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.surehop_outbox_withdraw(timer_key text) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'public'
    AS $_$ -- made by surehop, version 9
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
END $_$;


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: surehop_inbox; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.surehop_inbox (
    consumer text NOT NULL,
    message_key text NOT NULL,
    handled_at timestamp with time zone NOT NULL
);


--
-- Name: surehop_inbox_held; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.surehop_inbox_held (
    id bigint NOT NULL,
    queue_hash bigint NOT NULL,
    key_hash bigint NOT NULL,
    copy_hash bigint NOT NULL,
    envelope bytea NOT NULL,
    body bytea NOT NULL,
    held_at bigint NOT NULL,
    state text NOT NULL,
    due_at bigint,
    retries bigint NOT NULL,
    postponed_at bigint,
    runner bigint,
    starts bigint DEFAULT 0 NOT NULL,
    vhost text NOT NULL,
    queue text NOT NULL,
    ordering_key text NOT NULL,
    message_id text NOT NULL,
    reason text
);


--
-- Name: surehop_inbox_held_id_seq; Type: SEQUENCE; Schema: public; Owner: -
--

ALTER TABLE public.surehop_inbox_held ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME public.surehop_inbox_held_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: surehop_inbox_sagas; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.surehop_inbox_sagas (
    saga text NOT NULL,
    saga_key text NOT NULL,
    state text,
    version bigint NOT NULL,
    timer_key text NOT NULL,
    started_at bigint NOT NULL,
    changed_at bigint NOT NULL,
    completed_at bigint
);


--
-- Name: surehop_outbox; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.surehop_outbox (
    id bigint NOT NULL,
    exchange text NOT NULL,
    routing_key text NOT NULL,
    body bytea NOT NULL,
    message_id text DEFAULT (gen_random_uuid())::text NOT NULL,
    content_type text,
    headers text,
    properties text,
    mandatory boolean DEFAULT true NOT NULL,
    ordering_key text,
    deliver_at timestamp with time zone,
    timer_key text,
    created_at timestamp with time zone DEFAULT statement_timestamp() NOT NULL,
    state text DEFAULT 'pending'::text NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    last_error text,
    key_hash bigint,
    waits_for bigint DEFAULT 0 NOT NULL,
    xid xid8 DEFAULT pg_current_xact_id() NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='50000');


--
-- Name: surehop_outbox_backfills; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.surehop_outbox_backfills (
    name text NOT NULL,
    started_at bigint NOT NULL,
    conditions text NOT NULL,
    rate bigint,
    state text NOT NULL,
    key_range text,
    rows_read bigint DEFAULT 0 NOT NULL,
    rows_sent bigint DEFAULT 0 NOT NULL,
    estimate bigint NOT NULL,
    marks bigint DEFAULT 0 NOT NULL,
    waits_for text,
    problem text
);


--
-- Name: surehop_outbox_fired; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.surehop_outbox_fired (
    id bigint NOT NULL,
    timer_key text NOT NULL,
    fired_at bigint NOT NULL
);


--
-- Name: surehop_outbox_fired_id_seq; Type: SEQUENCE; Schema: public; Owner: -
--

ALTER TABLE public.surehop_outbox_fired ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME public.surehop_outbox_fired_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: surehop_outbox_id_seq; Type: SEQUENCE; Schema: public; Owner: -
--

ALTER TABLE public.surehop_outbox ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME public.surehop_outbox_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: surehop_outbox_lease; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.surehop_outbox_lease (
    id integer NOT NULL,
    token bigint NOT NULL,
    holder text NOT NULL,
    expires_at timestamp with time zone NOT NULL
);


--
-- Name: surehop_outbox_log; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.surehop_outbox_log (
    id integer NOT NULL,
    token bigint NOT NULL,
    origin text NOT NULL,
    captured text NOT NULL,
    resume_at bigint NOT NULL,
    last_change text NOT NULL,
    read_up_to timestamp with time zone NOT NULL,
    stopped text
);


--
-- Name: surehop_outbox_schedules; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.surehop_outbox_schedules (
    id bigint NOT NULL,
    name text NOT NULL,
    cron text,
    zone text DEFAULT 'UTC'::text NOT NULL,
    every_ms bigint,
    catch_up bigint DEFAULT 1 NOT NULL,
    exchange text NOT NULL,
    routing_key text NOT NULL,
    body bytea NOT NULL,
    content_type text,
    headers text,
    properties text,
    mandatory boolean DEFAULT true NOT NULL,
    ordering_key text,
    paused boolean DEFAULT false NOT NULL,
    run_at bigint,
    version bigint DEFAULT 0 NOT NULL,
    look_at bigint DEFAULT 0,
    timing_hash bigint,
    whole_hash bigint,
    last_run bigint,
    timed_since bigint DEFAULT (('1000000'::numeric * EXTRACT(epoch FROM statement_timestamp())))::bigint NOT NULL,
    done_until bigint DEFAULT (('1000000'::numeric * EXTRACT(epoch FROM statement_timestamp())))::bigint NOT NULL
);


--
-- Name: surehop_outbox_schedules_id_seq; Type: SEQUENCE; Schema: public; Owner: -
--

ALTER TABLE public.surehop_outbox_schedules ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME public.surehop_outbox_schedules_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: surehop_outbox_schema; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.surehop_outbox_schema (
    version integer NOT NULL
);


--
-- Name: surehop_outbox_sent; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.surehop_outbox_sent (
    id bigint NOT NULL,
    message_id text NOT NULL,
    exchange text NOT NULL,
    routing_key text NOT NULL,
    sent_at timestamp with time zone NOT NULL
);


--
-- Name: surehop_outbox_sent_id_seq; Type: SEQUENCE; Schema: public; Owner: -
--

ALTER TABLE public.surehop_outbox_sent ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME public.surehop_outbox_sent_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: surehop_outbox_sent_keys; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.surehop_outbox_sent_keys (
    id bigint NOT NULL,
    name text NOT NULL,
    message_id text NOT NULL,
    sent_at bigint NOT NULL
);


--
-- Name: surehop_outbox_sent_keys_id_seq; Type: SEQUENCE; Schema: public; Owner: -
--

ALTER TABLE public.surehop_outbox_sent_keys ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME public.surehop_outbox_sent_keys_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Data for Name: surehop_inbox; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Data for Name: surehop_inbox_held; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Data for Name: surehop_inbox_sagas; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Data for Name: surehop_outbox; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.surehop_outbox VALUES (1, '', 'stored.nowhere', '\x61', 'parked', NULL, NULL, NULL, true, 'order-7', NULL, NULL, '2027-01-02 18:40:15.606828+00', 'parked', 1, 'unroutable: there is no queue "stored.nowhere"; declare it first', 1960595052157644837, 0, '19635');
INSERT INTO public.surehop_outbox VALUES (4, '', 'stored.nowhere', '\x62', 'no-key', NULL, NULL, NULL, true, 'order-7', NULL, '', '2027-01-02 18:40:15.756174+00', 'held', 0, NULL, 1960595052157644837, 1960595052157644837, '19638');
INSERT INTO public.surehop_outbox VALUES (5, '', 'stored.nowhere', '\x63', 'scoped', NULL, NULL, NULL, true, 'order-7', NULL, 'order::7', '2027-01-02 18:40:15.756174+00', 'held', 0, NULL, 1960595052157644837, 1960595052157644837, '19638');


--
-- Data for Name: surehop_outbox_backfills; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Data for Name: surehop_outbox_fired; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.surehop_outbox_fired VALUES (1, 'order::7', 1798915215756174);


--
-- Data for Name: surehop_outbox_lease; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.surehop_outbox_lease VALUES (1, 1798915215693648, 'outbox-relay surehop_outbox (pid 15845)', '2027-01-02 18:40:16.185951+00');


--
-- Data for Name: surehop_outbox_log; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Data for Name: surehop_outbox_schedules; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Data for Name: surehop_outbox_schema; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.surehop_outbox_schema VALUES (1);
INSERT INTO public.surehop_outbox_schema VALUES (2);
INSERT INTO public.surehop_outbox_schema VALUES (-10);


--
-- Data for Name: surehop_outbox_sent; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Data for Name: surehop_outbox_sent_keys; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Name: surehop_inbox_held_id_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.surehop_inbox_held_id_seq', 1, false);


--
-- Name: surehop_outbox_fired_id_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.surehop_outbox_fired_id_seq', 1, true);


--
-- Name: surehop_outbox_id_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.surehop_outbox_id_seq', 5, true);


--
-- Name: surehop_outbox_schedules_id_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.surehop_outbox_schedules_id_seq', 1, false);


--
-- Name: surehop_outbox_sent_id_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.surehop_outbox_sent_id_seq', 1, false);


--
-- Name: surehop_outbox_sent_keys_id_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.surehop_outbox_sent_keys_id_seq', 1, false);


--
-- Name: surehop_inbox_held surehop_inbox_held_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.surehop_inbox_held
    ADD CONSTRAINT surehop_inbox_held_pkey PRIMARY KEY (id);


--
-- Name: surehop_inbox surehop_inbox_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.surehop_inbox
    ADD CONSTRAINT surehop_inbox_pkey PRIMARY KEY (consumer, message_key);


--
-- Name: surehop_inbox_sagas surehop_inbox_sagas_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.surehop_inbox_sagas
    ADD CONSTRAINT surehop_inbox_sagas_pkey PRIMARY KEY (saga, saga_key);


--
-- Name: surehop_outbox_backfills surehop_outbox_backfills_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.surehop_outbox_backfills
    ADD CONSTRAINT surehop_outbox_backfills_pkey PRIMARY KEY (name);


--
-- Name: surehop_outbox_fired surehop_outbox_fired_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.surehop_outbox_fired
    ADD CONSTRAINT surehop_outbox_fired_pkey PRIMARY KEY (id);


--
-- Name: surehop_outbox_lease surehop_outbox_lease_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.surehop_outbox_lease
    ADD CONSTRAINT surehop_outbox_lease_pkey PRIMARY KEY (id);


--
-- Name: surehop_outbox_log surehop_outbox_log_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.surehop_outbox_log
    ADD CONSTRAINT surehop_outbox_log_pkey PRIMARY KEY (id);


--
-- Name: surehop_outbox surehop_outbox_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.surehop_outbox
    ADD CONSTRAINT surehop_outbox_pkey PRIMARY KEY (id);


--
-- Name: surehop_outbox_schedules surehop_outbox_schedules_name_key; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.surehop_outbox_schedules
    ADD CONSTRAINT surehop_outbox_schedules_name_key UNIQUE (name);


--
-- Name: surehop_outbox_schedules surehop_outbox_schedules_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.surehop_outbox_schedules
    ADD CONSTRAINT surehop_outbox_schedules_pkey PRIMARY KEY (id);


--
-- Name: surehop_outbox_schema surehop_outbox_schema_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.surehop_outbox_schema
    ADD CONSTRAINT surehop_outbox_schema_pkey PRIMARY KEY (version);


--
-- Name: surehop_outbox_sent_keys surehop_outbox_sent_keys_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.surehop_outbox_sent_keys
    ADD CONSTRAINT surehop_outbox_sent_keys_pkey PRIMARY KEY (id);


--
-- Name: surehop_outbox_sent surehop_outbox_sent_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.surehop_outbox_sent
    ADD CONSTRAINT surehop_outbox_sent_pkey PRIMARY KEY (id);


--
-- Name: surehop_inbox_age; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX surehop_inbox_age ON public.surehop_inbox USING btree (consumer, handled_at);


--
-- Name: surehop_inbox_held_copy; Type: INDEX; Schema: public; Owner: -
--

CREATE UNIQUE INDEX surehop_inbox_held_copy ON public.surehop_inbox_held USING btree (queue_hash, key_hash, copy_hash);


--
-- Name: surehop_inbox_held_due; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX surehop_inbox_held_due ON public.surehop_inbox_held USING btree (queue_hash, state, due_at);


--
-- Name: surehop_inbox_held_key; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX surehop_inbox_held_key ON public.surehop_inbox_held USING btree (queue_hash, key_hash, id);


--
-- Name: surehop_inbox_sagas_age; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX surehop_inbox_sagas_age ON public.surehop_inbox_sagas USING btree (saga, completed_at);


--
-- Name: surehop_outbox_aside; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX surehop_outbox_aside ON public.surehop_outbox USING btree (state, waits_for, id) WHERE (state = ANY (ARRAY['held'::text, 'deferred'::text, 'parked'::text]));


--
-- Name: surehop_outbox_due; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX surehop_outbox_due ON public.surehop_outbox USING btree (state, deliver_at, id) WHERE (deliver_at IS NOT NULL);


--
-- Name: surehop_outbox_due_timer_id; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX surehop_outbox_due_timer_id ON public.surehop_outbox USING btree (message_id) WHERE ((state = 'held'::text) AND (timer_key IS NOT NULL));


--
-- Name: surehop_outbox_fired_age; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX surehop_outbox_fired_age ON public.surehop_outbox_fired USING btree (fired_at);


--
-- Name: surehop_outbox_fired_key; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX surehop_outbox_fired_key ON public.surehop_outbox_fired USING btree (timer_key);


--
-- Name: surehop_outbox_key; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX surehop_outbox_key ON public.surehop_outbox USING btree (key_hash, id) WHERE (key_hash IS NOT NULL);


--
-- Name: surehop_outbox_ready; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX surehop_outbox_ready ON public.surehop_outbox USING btree (id) WHERE ((state = 'pending'::text) AND (deliver_at IS NULL));


--
-- Name: surehop_outbox_schedules_look; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX surehop_outbox_schedules_look ON public.surehop_outbox_schedules USING btree (look_at);


--
-- Name: surehop_outbox_sent_at; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX surehop_outbox_sent_at ON public.surehop_outbox_sent USING btree (sent_at);


--
-- Name: surehop_outbox_sent_id; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX surehop_outbox_sent_id ON public.surehop_outbox_sent USING btree (message_id);


--
-- Name: surehop_outbox_sent_keys_age; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX surehop_outbox_sent_keys_age ON public.surehop_outbox_sent_keys USING btree (sent_at);


--
-- Name: surehop_outbox_sent_keys_name; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX surehop_outbox_sent_keys_name ON public.surehop_outbox_sent_keys USING btree (name, sent_at);


--
-- Name: surehop_outbox_timer_id; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX surehop_outbox_timer_id ON public.surehop_outbox USING btree (message_id) WHERE (deliver_at IS NOT NULL);


--
-- Name: surehop_outbox_timer_key; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX surehop_outbox_timer_key ON public.surehop_outbox USING btree (timer_key) WHERE (timer_key IS NOT NULL);


--
-- Name: surehop_outbox_xid; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX surehop_outbox_xid ON public.surehop_outbox USING btree (xid) WHERE ((state = 'pending'::text) AND (deliver_at IS NULL));


--
-- PostgreSQL database dump complete
--


