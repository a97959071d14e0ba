-- Records version 10, unless an earlier file was left out: files 3 to 9 record no version themselves.
-- This file can run twice.
--
-- The row -N says that the schema has reached version N. The row N says that a program must know
-- version N to work with it. A program that knows version 2 still can, so this file adds only -10.

SET @left_out = (
    WITH made (name) AS (
        SELECT CAST(table_name AS BINARY) FROM information_schema.tables WHERE table_schema = DATABASE()
        UNION ALL
        SELECT CAST(routine_name AS BINARY) FROM information_schema.routines WHERE routine_schema = DATABASE()
        UNION ALL
        SELECT CAST(column_name AS BINARY) FROM information_schema.statistics
        WHERE table_schema = DATABASE() AND table_name = 'surehop_outbox')
    SELECT CASE
        WHEN NOT MAX(name = 'surehop_outbox_enqueue') THEN '0003_routines.sql'
        WHEN NOT MAX(name = 'surehop_inbox_held') THEN '0004_held.sql'
        WHEN NOT MAX(name = 'surehop_outbox_schedules') THEN '0005_later.sql'
        WHEN NOT MAX(name = 'surehop_outbox_sent_keys') THEN '0006_sent_keys.sql'
        WHEN NOT MAX(name = 'surehop_outbox_backfills') THEN '0007_backfills.sql'
        WHEN NOT MAX(name = 'due_timer_id') THEN '0008_timer_index.sql'
        WHEN NOT MAX(name = 'surehop_outbox_change_timers') THEN '0009_routines.sql'
    END FROM made);

-- Only a procedure can raise an error of its own, so the advice comes as an unknown column's name.
SET @record_version = IF(
    @left_out IS NULL,
    'INSERT IGNORE INTO surehop_outbox_schema VALUES (-10)',
    CONCAT('SELECT `first apply ', @left_out, '`'));
PREPARE record_version FROM @record_version;
EXECUTE record_version;
DEALLOCATE PREPARE record_version;
