-- The backfills of captured tables. Only the log source uses this table. Times are microseconds since
-- the Unix epoch. This file can run twice, and records no version.

CREATE TABLE IF NOT EXISTS surehop_outbox_backfills (
    name       VARBINARY(600) NOT NULL PRIMARY KEY, -- the captured table, with its schema
    started_at BIGINT NOT NULL, -- tells one backfill of a table from the next
    conditions MEDIUMTEXT NOT NULL, -- JSON
    rate       BIGINT, -- the most rows to read in a second
    state      MEDIUMTEXT NOT NULL, -- 'running', 'paused' or 'done'

    -- Kept by the relay.
    key_range  MEDIUMTEXT, -- JSON: the keys that are left to read
    rows_read  BIGINT NOT NULL DEFAULT 0,
    rows_sent  BIGINT NOT NULL DEFAULT 0,
    estimate   BIGINT NOT NULL,
    marks      BIGINT NOT NULL DEFAULT 0, -- counts the writes that mark a place in the log
    waits_for  MEDIUMTEXT,
    problem    MEDIUMTEXT
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
