-- How the relay's statements are tried, on MySQL and MariaDB.
-- Each `try_` statement does to the inspection's own row what the relay does to a real one.

-- name: find_in_catalog
-- Each obstacle, with its fix.
SELECT CONCAT(table_name, ' uses ', engine, ', so a row that is rolled back would be sent'),
    CONCAT('ALTER TABLE ', table_schema, '.', table_name, ' ENGINE = InnoDB')
FROM information_schema.tables JOIN information_schema.engines USING (engine)
WHERE table_schema = COALESCE(:schema, DATABASE())
    AND table_name IN (:name, CONCAT(:name, '_lease'))
    AND transactions <> 'YES'

-- name: find_cluster_settings
-- Each server has only some of these.
SHOW GLOBAL VARIABLES WHERE Variable_name IN ('wsrep_on', 'wsrep_auto_increment_control',
    'auto_increment_increment', 'group_replication_single_primary_mode')

-- name: find_captures
-- Gives the seconds since the log was last read.
SELECT TIMESTAMPDIFF(SECOND, read_up_to, UTC_TIMESTAMP(6))
FROM surehop_outbox_log WHERE captured <> '[]'

-- name: find_triggers
SELECT 1 FROM information_schema.triggers
WHERE event_object_schema = COALESCE(:schema, DATABASE()) AND event_object_table = :name

-- name: try_insert
INSERT INTO surehop_outbox (id, exchange, routing_key, body)
SELECT :id, '', 'rehearsal', '' FROM DUAL WHERE :rows > 0

-- name: try_listing
SELECT id, size
FROM surehop_outbox FORCE INDEX (by_state)
WHERE state = 'pending' AND waits_for = 0 AND deliver_at IS NULL AND id = :id

-- name: try_indexes
SELECT 1 FROM surehop_outbox FORCE INDEX (by_key, by_timer_id, by_timer_key) WHERE FALSE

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
SELECT message_id, exchange, routing_key, UTC_TIMESTAMP(6)
FROM surehop_outbox FORCE INDEX (PRIMARY)
WHERE id = :id

-- name: try_delete
DELETE surehop_outbox FROM surehop_outbox FORCE INDEX (PRIMARY) WHERE id = :id
