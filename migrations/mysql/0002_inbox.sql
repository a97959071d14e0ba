-- The ids that each consumer has handled. The relay does not use this table.

CREATE TABLE IF NOT EXISTS surehop_inbox (
    consumer    VARBINARY(255) NOT NULL,
    message_key VARBINARY(255) NOT NULL,
    handled_at  DATETIME(6) NOT NULL,
    PRIMARY KEY (consumer, message_key),
    INDEX by_age (consumer, handled_at)
) ENGINE = InnoDB;

INSERT IGNORE INTO surehop_outbox_schema VALUES (2);
