-- surehop's outbox, for SQLite 3.31 and later. Use the file in WAL mode.
-- The relay's own times are microseconds since the Unix epoch.

CREATE TABLE IF NOT EXISTS surehop_outbox (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,

    -- Written by the application.
    exchange     TEXT NOT NULL,
    routing_key  TEXT NOT NULL,
    body         BLOB NOT NULL,
    message_id   TEXT NOT NULL DEFAULT (lower(hex(randomblob(16)))),
    content_type TEXT,
    headers      TEXT,
    properties   TEXT,
    mandatory    INTEGER NOT NULL DEFAULT 1,
    ordering_key TEXT,
    deliver_at   TEXT, -- ISO 8601, UTC unless it gives an offset
    timer_key    TEXT,

    -- Kept by the relay.
    created_at   INTEGER NOT NULL
                 DEFAULT (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000),
    state        TEXT NOT NULL DEFAULT 'pending',
    attempts     INTEGER NOT NULL DEFAULT 0,
    last_error   TEXT,
    key_hash     INTEGER,
    waits_for    INTEGER NOT NULL DEFAULT 0,
    -- NULL also where deliver_at is no date: the relay then reads the row at once, and parks it.
    due          INTEGER AS (CASE WHEN deliver_at GLOB '[0-9][0-9][0-9][0-9]-*' THEN
                     CAST(round((julianday(deliver_at) - 2440587.5) * 86400000) AS INTEGER) * 1000
                 END)
);

CREATE INDEX IF NOT EXISTS surehop_outbox_by_state ON surehop_outbox (state, waits_for, due);
CREATE INDEX IF NOT EXISTS surehop_outbox_by_key ON surehop_outbox (key_hash)
    WHERE key_hash IS NOT NULL;
CREATE INDEX IF NOT EXISTS surehop_outbox_by_timer_id ON surehop_outbox (message_id)
    WHERE deliver_at IS NOT NULL;
CREATE INDEX IF NOT EXISTS surehop_outbox_by_timer_key ON surehop_outbox (timer_key)
    WHERE timer_key IS NOT NULL;

CREATE TABLE IF NOT EXISTS surehop_outbox_lease (
    id         INTEGER PRIMARY KEY,
    token      INTEGER NOT NULL,
    holder     TEXT NOT NULL,
    expires_at INTEGER NOT NULL
);
INSERT OR IGNORE INTO surehop_outbox_lease VALUES (1, 0, '', 0);

CREATE TABLE IF NOT EXISTS surehop_outbox_sent (
    id          INTEGER PRIMARY KEY,
    message_id  TEXT NOT NULL,
    exchange    TEXT NOT NULL,
    routing_key TEXT NOT NULL,
    sent_at     INTEGER NOT NULL
);
CREATE INDEX IF NOT EXISTS surehop_outbox_sent_by_id ON surehop_outbox_sent (message_id);
CREATE INDEX IF NOT EXISTS surehop_outbox_sent_by_time ON surehop_outbox_sent (sent_at);

CREATE TABLE IF NOT EXISTS surehop_outbox_schema (version INTEGER PRIMARY KEY);
INSERT OR IGNORE INTO surehop_outbox_schema VALUES (1);
