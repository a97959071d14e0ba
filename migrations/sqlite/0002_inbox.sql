-- The ids that each consumer has handled. The relay does not use this table.

CREATE TABLE IF NOT EXISTS surehop_inbox (
    consumer    TEXT NOT NULL,
    message_key TEXT NOT NULL,
    handled_at  INTEGER NOT NULL,
    PRIMARY KEY (consumer, message_key)
);
CREATE INDEX IF NOT EXISTS surehop_inbox_by_age ON surehop_inbox (consumer, handled_at);

INSERT OR IGNORE INTO surehop_outbox_schema VALUES (2);
