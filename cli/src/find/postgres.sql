-- What a search reads, on PostgreSQL. Times are microseconds since the Unix epoch.

-- name: sent_with_key
SELECT message_id FROM surehop_outbox_sent_keys WHERE name = :name ORDER BY sent_at DESC LIMIT :limit

-- name: sent
SELECT (1e6 * extract(epoch FROM sent_at))::bigint, exchange, routing_key
FROM surehop_outbox_sent WHERE message_id = :id ORDER BY sent_at DESC LIMIT 10

-- name: oldest_sent
SELECT (1e6 * extract(epoch FROM MIN(sent_at)))::bigint FROM surehop_outbox_sent

-- name: held
SELECT id, (SELECT MIN(id) FROM surehop_inbox_held
            WHERE queue_hash = held.queue_hash AND key_hash = held.key_hash),
    held_at, message_id, ordering_key, queue, reason
FROM surehop_inbox_held AS held
WHERE ordering_key = :name OR message_id IN (
-- repeat ,
    :id
-- end
) ORDER BY id LIMIT :limit

-- name: first_consumer
SELECT consumer FROM surehop_inbox ORDER BY consumer LIMIT 1

-- name: next_consumer
SELECT consumer FROM surehop_inbox WHERE consumer > :after ORDER BY consumer LIMIT 1

-- name: handled
SELECT (1e6 * extract(epoch FROM handled_at))::bigint, message_key
FROM surehop_inbox WHERE consumer = :consumer AND message_key IN (
-- repeat ,
    :id
-- end
)
