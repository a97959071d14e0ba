-- The ordering keys, timer keys and correlation ids of the messages in the send history. Only a relay
-- that keeps that history writes here. Times are microseconds since the Unix epoch.
-- This file can run twice, and records no version.

CREATE TABLE IF NOT EXISTS surehop_outbox_sent_keys (
    id         INTEGER PRIMARY KEY,
    name       TEXT NOT NULL,
    message_id TEXT NOT NULL,
    sent_at    INTEGER NOT NULL
);
CREATE INDEX IF NOT EXISTS surehop_outbox_sent_keys_name ON surehop_outbox_sent_keys (name, sent_at);
CREATE INDEX IF NOT EXISTS surehop_outbox_sent_keys_age ON surehop_outbox_sent_keys (sent_at);
