-- The ordering keys, timer keys and correlation ids of the messages in the send history. Only a relay
-- that keeps that history writes here. Times are microseconds since the Unix epoch.
-- This file can run twice, and records no version.

CREATE TABLE IF NOT EXISTS surehop_outbox_sent_keys (
    id         BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    name       VARBINARY(1020) NOT NULL,
    message_id VARBINARY(1020) NOT NULL,
    sent_at    BIGINT NOT NULL,
    INDEX by_name (name, sent_at),
    INDEX by_age (sent_at)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
