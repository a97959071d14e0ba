-- no-transaction
-- Lets `cancel` find by its message id a due timer that waits behind its ordering key.
--
-- The index is built while the application goes on writing, which cannot be done in a transaction.
-- That is why this file has one statement. Its first line tells sqlx's migrator so.

CREATE INDEX CONCURRENTLY IF NOT EXISTS surehop_outbox_due_timer_id ON surehop_outbox (message_id)
    WHERE state = 'held' AND timer_key IS NOT NULL;
