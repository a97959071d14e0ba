-- Lets `cancel` find by its message id a due timer that waits behind its ordering key. The second
-- column makes the planner, which has no statistics, prefer this index to that of the states.
-- This file can run twice.

CREATE INDEX IF NOT EXISTS surehop_outbox_by_due_timer_id ON surehop_outbox (message_id, state)
    WHERE state = 'held' AND timer_key IS NOT NULL;
