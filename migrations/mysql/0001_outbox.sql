-- surehop's outbox, for MySQL 8.0.13 and MariaDB 10.6 and later. Times are UTC.
-- MySQL commits each DDL statement by itself, so every statement here can run twice.

CREATE TABLE IF NOT EXISTS surehop_outbox (
    id           BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,

    -- Written by the application.
    exchange     VARCHAR(255) NOT NULL,
    routing_key  VARCHAR(255) NOT NULL,
    body         LONGBLOB NOT NULL,
    message_id   VARCHAR(255) NOT NULL DEFAULT (UUID()),
    content_type VARCHAR(255),
    headers      MEDIUMTEXT, -- JSON, but not the JSON type, which rewrites numbers
    properties   TEXT,
    mandatory    BOOLEAN NOT NULL DEFAULT TRUE,
    ordering_key VARCHAR(255),
    deliver_at   DATETIME(6),
    timer_key    VARBINARY(1020),

    -- Kept by the relay.
    created_at   DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    state        ENUM('pending', 'taken', 'retrying', 'deferred', 'held', 'parked')
                 NOT NULL DEFAULT 'pending',
    attempts     INT NOT NULL DEFAULT 0,
    last_error   TEXT,
    key_hash     BIGINT,
    waits_for    BIGINT NOT NULL DEFAULT 0,
    size         BIGINT AS (LENGTH(body) + COALESCE(LENGTH(headers), 0)
                            + COALESCE(LENGTH(properties), 0)) STORED,
    timer_id     VARBINARY(1020) AS (IF(deliver_at IS NULL, NULL, message_id)) STORED,

    INDEX by_state (state, waits_for, deliver_at, id, size),
    INDEX by_key (key_hash, id),
    INDEX by_timer_id (timer_id),
    INDEX by_timer_key (timer_key)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

CREATE TABLE IF NOT EXISTS surehop_outbox_lease (
    id         INT NOT NULL PRIMARY KEY,
    token      BIGINT NOT NULL,
    holder     TEXT NOT NULL,
    expires_at DATETIME(6) NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
INSERT IGNORE INTO surehop_outbox_lease VALUES (1, 0, '', '2000-01-01');

CREATE TABLE IF NOT EXISTS surehop_outbox_sent (
    id          BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    message_id  VARBINARY(1020) NOT NULL,
    exchange    VARCHAR(255) NOT NULL,
    routing_key VARCHAR(255) NOT NULL,
    sent_at     DATETIME(6) NOT NULL,
    INDEX by_message_id (message_id),
    INDEX by_sent_at (sent_at)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- How far the database's log was read. It has a row only if the log source is set up.
CREATE TABLE IF NOT EXISTS surehop_outbox_log (
    id          INT NOT NULL PRIMARY KEY,
    token       BIGINT NOT NULL,
    origin      TEXT NOT NULL,
    captured    MEDIUMTEXT NOT NULL,
    resume_at   BIGINT NOT NULL,
    last_change TEXT NOT NULL,
    read_up_to  DATETIME(6) NOT NULL,
    stopped     MEDIUMTEXT
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

CREATE TABLE IF NOT EXISTS surehop_outbox_schema (version INT NOT NULL PRIMARY KEY) ENGINE = InnoDB;
INSERT IGNORE INTO surehop_outbox_schema VALUES (1);
