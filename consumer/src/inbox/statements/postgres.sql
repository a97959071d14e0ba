-- The inbox, on PostgreSQL.

-- name: record
-- It changes no row for a duplicate, and waits for a transaction that is recording the same key.
INSERT INTO surehop_inbox (consumer, message_key, digest, handled_at)
VALUES
-- repeat ,
(:consumer, :key, :digest, statement_timestamp())
-- end
ON CONFLICT DO NOTHING
-- If the consumer's link goes silent, the server ends the transaction, and another consumer can go on.
RETURNING CASE current_setting('idle_in_transaction_session_timeout')
    WHEN '0' THEN set_config('idle_in_transaction_session_timeout', :idle_limit::text, true) END

-- name: find_recorded
-- For `IN`, the planner would read all records of a consumer that its statistics do not know yet.
SELECT 1::bigint AS id FROM (VALUES
-- repeat ,
(:key::text)
-- end
) AS asked (key)
WHERE (SELECT true FROM surehop_inbox WHERE consumer = :consumer AND message_key = asked.key)

-- name: find_digests
SELECT COALESCE((SELECT digest FROM surehop_inbox WHERE consumer = :consumer AND message_key = asked.key), '')
    || ' ' || asked.key AS content
FROM (VALUES
-- repeat ,
(:key::text)
-- end
) AS asked (key)

-- name: forget
DELETE FROM surehop_inbox WHERE consumer = :consumer AND message_key = :key

-- name: ask_for_retention
INSERT INTO surehop_inbox_retentions (consumer, retention, asked_until)
VALUES (:consumer, :retention, (1e6 * extract(epoch FROM statement_timestamp()))::bigint + :retention)
ON CONFLICT (consumer, retention) DO UPDATE SET asked_until = excluded.asked_until

-- name: list_retentions
SELECT retention AS id FROM surehop_inbox_retentions
WHERE consumer = :consumer AND asked_until > (1e6 * extract(epoch FROM statement_timestamp()))::bigint

-- name: delete_old_records
DELETE FROM surehop_inbox WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM surehop_inbox
    WHERE consumer = :consumer
        AND handled_at < statement_timestamp() - :retention * interval '1 microsecond'
    ORDER BY handled_at LIMIT :limit))
