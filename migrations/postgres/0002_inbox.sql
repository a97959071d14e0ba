-- The ids that each consumer has handled. The relay does not use this table.

CREATE TABLE IF NOT EXISTS surehop_inbox (
    consumer    text NOT NULL,
    message_key text NOT NULL,
    handled_at  timestamptz NOT NULL,
    PRIMARY KEY (consumer, message_key)
);
CREATE INDEX IF NOT EXISTS surehop_inbox_age ON surehop_inbox (consumer, handled_at);

INSERT INTO surehop_outbox_schema VALUES (2) ON CONFLICT DO NOTHING;
