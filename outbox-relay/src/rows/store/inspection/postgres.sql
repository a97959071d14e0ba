-- How the relay's statements are tried, on PostgreSQL.
-- Each `try_` statement does to the inspection's own row what the relay does to a real one.

-- name: find_in_catalog
-- Each obstacle, with its fix.
WITH own AS (
    SELECT * FROM pg_class
    WHERE oid IN (to_regclass('surehop_outbox'), to_regclass('surehop_outbox_lease'))),
policies AS (
    SELECT polrelid, polcmd, polpermissive,
        COALESCE(pg_get_expr(polqual, polrelid), '') = 'true' AS passes_all
    FROM pg_policy
    WHERE 0 = ANY(polroles) OR EXISTS (
        SELECT FROM unnest(polroles) role WHERE role <> 0 AND pg_has_role(role, 'USAGE')))
SELECT relname || ' is unlogged, so a crash or a failover empties it',
    'ALTER TABLE ' || oid::regclass || ' SET LOGGED'
FROM own WHERE relpersistence <> 'p'
UNION ALL
SELECT 'row-level security can hide rows of ' || relname || ' from ' || current_user,
    format('CREATE POLICY relay ON %s TO %I USING (true); or ALTER ROLE %2$I BYPASSRLS',
           oid::regclass, current_user)
FROM own WHERE row_security_active(oid) AND EXISTS (
    SELECT FROM unnest('{r,w,d}'::"char"[]) command
    WHERE (SELECT bool_or(polpermissive AND passes_all) AND bool_and(polpermissive OR passes_all)
           FROM policies WHERE polrelid = own.oid AND polcmd IN (command, '*')) IS NOT TRUE)

-- name: find_captures
-- Gives the seconds since the log was last read.
SELECT least(1e9, greatest(0, extract(epoch FROM now()) - extract(epoch FROM read_up_to)))::bigint
FROM surehop_outbox_log WHERE captured <> '[]'

-- name: find_triggers
SELECT 1 FROM pg_class
WHERE oid = to_regclass('surehop_outbox') AND (relhastriggers OR relhasrules)

-- name: try_insert
INSERT INTO surehop_outbox (id, exchange, routing_key, body) OVERRIDING SYSTEM VALUE
SELECT :id, '', 'rehearsal', ''::bytea WHERE :rows > 0

-- name: try_listing
SELECT id, octet_length(body)::bigint + COALESCE(octet_length(headers), 0)
    + COALESCE(octet_length(properties), 0), xid
FROM surehop_outbox
WHERE state = 'pending' AND deliver_at IS NULL AND id = :id

-- name: try_indexes
SELECT 1 FROM surehop_outbox WHERE FALSE

-- name: try_lease
UPDATE surehop_outbox_lease SET token = token, holder = holder, expires_at = expires_at
WHERE id = :id

-- name: try_setting_aside
UPDATE surehop_outbox
SET state = 'held', key_hash = 1, waits_for = 1, attempts = 1, last_error = '', timer_key = NULL,
    deliver_at = NULL
WHERE id = :id

-- name: try_history
INSERT INTO surehop_outbox_sent (message_id, exchange, routing_key, sent_at)
SELECT message_id, exchange, routing_key, statement_timestamp()
FROM surehop_outbox
WHERE id = :id

-- name: try_delete
DELETE FROM surehop_outbox WHERE id = :id
