-- Lets `cancel` find by its message id a due timer that waits behind its ordering key.
--
-- A further index would cost every row an entry, so the index of the timers' ids gains a column,
-- which is NULL for all other rows. Neither change copies the table, and the application goes on
-- writing meanwhile. MySQL has no IF NOT EXISTS for them, so the catalog is asked, and this file can
-- run twice.

SET @add_column = IF(
    EXISTS (SELECT 1 FROM information_schema.columns
            WHERE table_schema = DATABASE() AND table_name = 'surehop_outbox'
                AND column_name = 'due_timer_id'),
    'DO 0',
    'ALTER TABLE surehop_outbox
     ADD COLUMN due_timer_id VARBINARY(1020)
         AS (IF(state = ''held'' AND timer_key IS NOT NULL, message_id, NULL)) VIRTUAL,
     LOCK = NONE');
PREPARE add_column FROM @add_column;
EXECUTE add_column;
DEALLOCATE PREPARE add_column;

SET @widen_index = IF(
    EXISTS (SELECT 1 FROM information_schema.statistics
            WHERE table_schema = DATABASE() AND table_name = 'surehop_outbox'
                AND index_name = 'by_timer_id' AND column_name = 'due_timer_id'),
    'DO 0',
    'ALTER TABLE surehop_outbox
     DROP INDEX by_timer_id, ADD INDEX by_timer_id (timer_id, due_timer_id),
     LOCK = NONE');
PREPARE widen_index FROM @widen_index;
EXECUTE widen_index;
DEALLOCATE PREPARE widen_index;
