-- The backfills of captured tables. Only the log source uses this table. Times are microseconds since
-- the Unix epoch. This file can run twice, and records no version.

CREATE TABLE IF NOT EXISTS surehop_outbox_backfills (
    name       text PRIMARY KEY, -- the captured table, with its schema
    started_at bigint NOT NULL, -- tells one backfill of a table from the next
    conditions text NOT NULL, -- JSON
    rate       bigint, -- the most rows to read in a second
    state      text NOT NULL, -- 'running', 'paused' or 'done'

    -- Kept by the relay.
    key_range  text, -- JSON: the keys that are left to read
    rows_read  bigint NOT NULL DEFAULT 0,
    rows_sent  bigint NOT NULL DEFAULT 0,
    estimate   bigint NOT NULL,
    marks      bigint NOT NULL DEFAULT 0, -- counts the writes that mark a place in the log
    waits_for  text,
    problem    text
);
