-- The messages of held keys, in order. Only consumers with `hold_key` use this table.
-- A key is held while it has a row, and its first row is its head. Times are microseconds since the
-- Unix epoch. This file can run twice, and records no version.

CREATE TABLE IF NOT EXISTS surehop_inbox_held (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    queue_hash   INTEGER NOT NULL,
    key_hash     INTEGER NOT NULL,
    copy_hash    INTEGER NOT NULL, -- the same for each copy of a message
    envelope     BLOB NOT NULL, -- JSON: all of the message but its body
    body         BLOB NOT NULL,
    held_at      INTEGER NOT NULL,

    -- 'behind' an earlier row, 'waiting' for due_at, or 'parked' for an operator.
    state        TEXT NOT NULL,
    due_at       INTEGER,
    retries      INTEGER NOT NULL,
    postponed_at INTEGER,
    runner       INTEGER, -- who runs it, until due_at
    starts       INTEGER NOT NULL DEFAULT 0, -- runs in a row that never ended

    -- For people.
    vhost        TEXT NOT NULL,
    queue        TEXT NOT NULL,
    ordering_key TEXT NOT NULL,
    message_id   TEXT NOT NULL,
    reason       TEXT
);
CREATE UNIQUE INDEX IF NOT EXISTS surehop_inbox_held_copy ON surehop_inbox_held (queue_hash, key_hash, copy_hash);
CREATE INDEX IF NOT EXISTS surehop_inbox_held_key ON surehop_inbox_held (queue_hash, key_hash, id);
CREATE INDEX IF NOT EXISTS surehop_inbox_held_due ON surehop_inbox_held (queue_hash, state, due_at);
