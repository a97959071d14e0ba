-- Records version 10, unless an earlier file was left out: files 3 to 9 record no version themselves.
-- This file can run twice.
--
-- The row -N says that the schema has reached version N. The row N says that a program must know
-- version N to work with it. A program that knows version 2 still can, so this file adds only -10.

-- A table or an index that is missing fails the statement.
INSERT OR IGNORE INTO surehop_outbox_schema
SELECT -10 WHERE NOT EXISTS (
    SELECT 1 FROM surehop_inbox_held WHERE 0
    UNION ALL SELECT 1 FROM surehop_outbox_schedules WHERE 0
    UNION ALL SELECT 1 FROM surehop_outbox_sent_keys WHERE 0
    UNION ALL SELECT 1 FROM surehop_outbox INDEXED BY surehop_outbox_by_due_timer_id
              WHERE state = 'held' AND timer_key IS NOT NULL AND message_id IS NULL);
