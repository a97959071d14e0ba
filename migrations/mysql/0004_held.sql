-- The messages of held keys, in order. Only consumers with `hold_key` use this table.
-- A key is held while it has a row, and its first row is its head. Times are microseconds since the
-- Unix epoch. This file can run twice, and records no version.

CREATE TABLE IF NOT EXISTS surehop_inbox_held (
    id           BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    queue_hash   BIGINT NOT NULL,
    key_hash     BIGINT NOT NULL,
    copy_hash    BIGINT NOT NULL, -- the same for each copy of a message
    envelope     LONGBLOB NOT NULL, -- JSON: all of the message but its body
    body         LONGBLOB NOT NULL,
    held_at      BIGINT NOT NULL,

    -- 'behind' an earlier row, 'waiting' for due_at, or 'parked' for an operator.
    state        VARCHAR(16) NOT NULL,
    due_at       BIGINT,
    retries      BIGINT NOT NULL,
    postponed_at BIGINT,
    runner       BIGINT, -- who runs it, until due_at
    starts       BIGINT NOT NULL DEFAULT 0, -- runs in a row that never ended

    -- For people.
    vhost        TEXT NOT NULL,
    queue        TEXT NOT NULL,
    ordering_key TEXT NOT NULL,
    message_id   TEXT NOT NULL,
    reason       TEXT,

    UNIQUE INDEX by_copy (queue_hash, key_hash, copy_hash),
    INDEX by_key (queue_hash, key_hash, id),
    INDEX by_due (queue_hash, state, due_at)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
