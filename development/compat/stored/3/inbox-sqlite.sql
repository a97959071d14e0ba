BEGIN TRANSACTION;
CREATE TABLE surehop_inbox (
    consumer    TEXT NOT NULL,
    message_key TEXT NOT NULL,
    handled_at  INTEGER NOT NULL, digest TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (consumer, message_key)
);
INSERT INTO "surehop_inbox" VALUES('billing','handled',1799035672000000,'0f087d0ca95d1346');
CREATE TABLE surehop_inbox_held (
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
CREATE TABLE surehop_inbox_held_parts (
    queue_hash INTEGER NOT NULL,
    key_hash   INTEGER NOT NULL,
    copy_hash  INTEGER NOT NULL,
    number     INTEGER NOT NULL,
    held_at    INTEGER NOT NULL, -- microseconds since the Unix epoch
    bytes      BLOB NOT NULL,
    PRIMARY KEY (queue_hash, key_hash, copy_hash, number)
);
CREATE TABLE surehop_inbox_held_queues (
    queue_hash INTEGER NOT NULL PRIMARY KEY,
    token      INTEGER NOT NULL
);
CREATE TABLE surehop_inbox_retentions (
    consumer    TEXT NOT NULL,
    retention   INTEGER NOT NULL, -- microseconds
    asked_until INTEGER NOT NULL, -- microseconds since the Unix epoch
    PRIMARY KEY (consumer, retention)
);
INSERT INTO "surehop_inbox_retentions" VALUES('billing',7776000000000,1806811672000000);
CREATE TABLE surehop_inbox_sagas (
    saga         TEXT NOT NULL,
    saga_key     TEXT NOT NULL,
    state        TEXT, -- JSON. NULL only inside the transaction that starts it.
    version      INTEGER NOT NULL, -- how many steps have saved it
    timer_key    TEXT NOT NULL, -- of its timeouts; empty once it is completed
    started_at   INTEGER NOT NULL,
    changed_at   INTEGER NOT NULL,
    completed_at INTEGER,
    PRIMARY KEY (saga, saga_key)
);
CREATE TABLE surehop_outbox (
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
CREATE TABLE surehop_outbox_fired (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    timer_key TEXT NOT NULL,
    fired_at  INTEGER NOT NULL
);
CREATE TABLE surehop_outbox_lease (
    id         INTEGER PRIMARY KEY,
    token      INTEGER NOT NULL,
    holder     TEXT NOT NULL,
    expires_at INTEGER NOT NULL
);
INSERT INTO "surehop_outbox_lease" VALUES(1,0,'',0);
CREATE TABLE surehop_outbox_schedules (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    name         TEXT NOT NULL UNIQUE,

    -- When: a cron expression in a zone, or an interval.
    cron         TEXT,
    zone         TEXT NOT NULL DEFAULT 'UTC',
    every_ms     INTEGER,
    catch_up     INTEGER NOT NULL DEFAULT 1, -- how many of the missed occurrences are sent

    -- What: as in the outbox.
    exchange     TEXT NOT NULL,
    routing_key  TEXT NOT NULL,
    body         BLOB NOT NULL,
    content_type TEXT,
    headers      TEXT,
    properties   TEXT,
    mandatory    INTEGER NOT NULL DEFAULT 1,
    ordering_key TEXT,

    -- Whoever changes a row adds one to its version, and brings look_at forward.
    paused       INTEGER NOT NULL DEFAULT 0,
    run_at       INTEGER, -- when an extra run was asked for
    version      INTEGER NOT NULL DEFAULT 0,
    look_at      INTEGER DEFAULT 0, -- when the relay next looks at it

    -- Kept by surehop.
    timing_hash  INTEGER,
    whole_hash   INTEGER,
    last_run     INTEGER,
    -- An interval counts from here.
    timed_since  INTEGER NOT NULL
                 DEFAULT (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000),
    -- Each occurrence up to here is enqueued or passed over.
    done_until   INTEGER NOT NULL
                 DEFAULT (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)
, from_file INTEGER NOT NULL DEFAULT 0);
CREATE TABLE surehop_outbox_schema (version INTEGER PRIMARY KEY);
INSERT INTO "surehop_outbox_schema" VALUES(-12);
INSERT INTO "surehop_outbox_schema" VALUES(-11);
INSERT INTO "surehop_outbox_schema" VALUES(-10);
INSERT INTO "surehop_outbox_schema" VALUES(1);
INSERT INTO "surehop_outbox_schema" VALUES(2);
CREATE TABLE surehop_outbox_sent (
    id          INTEGER PRIMARY KEY,
    message_id  TEXT NOT NULL,
    exchange    TEXT NOT NULL,
    routing_key TEXT NOT NULL,
    sent_at     INTEGER NOT NULL
);
CREATE TABLE surehop_outbox_sent_keys (
    id         INTEGER PRIMARY KEY,
    name       TEXT NOT NULL,
    message_id TEXT NOT NULL,
    sent_at    INTEGER NOT NULL
);
CREATE INDEX surehop_outbox_by_state ON surehop_outbox (state, waits_for, due);
CREATE INDEX surehop_outbox_by_key ON surehop_outbox (key_hash)
    WHERE key_hash IS NOT NULL;
CREATE INDEX surehop_outbox_by_timer_id ON surehop_outbox (message_id)
    WHERE deliver_at IS NOT NULL;
CREATE INDEX surehop_outbox_by_timer_key ON surehop_outbox (timer_key)
    WHERE timer_key IS NOT NULL;
CREATE INDEX surehop_outbox_sent_by_id ON surehop_outbox_sent (message_id);
CREATE INDEX surehop_outbox_sent_by_time ON surehop_outbox_sent (sent_at);
CREATE INDEX surehop_inbox_by_age ON surehop_inbox (consumer, handled_at);
CREATE UNIQUE INDEX surehop_inbox_held_copy ON surehop_inbox_held (queue_hash, key_hash, copy_hash);
CREATE INDEX surehop_inbox_held_key ON surehop_inbox_held (queue_hash, key_hash, id);
CREATE INDEX surehop_inbox_held_due ON surehop_inbox_held (queue_hash, state, due_at);
CREATE INDEX surehop_inbox_sagas_age ON surehop_inbox_sagas (saga, completed_at);
CREATE INDEX surehop_outbox_fired_key ON surehop_outbox_fired (timer_key);
CREATE INDEX surehop_outbox_fired_age ON surehop_outbox_fired (fired_at);
CREATE INDEX surehop_outbox_schedules_look ON surehop_outbox_schedules (look_at);
CREATE INDEX surehop_outbox_sent_keys_name ON surehop_outbox_sent_keys (name, sent_at);
CREATE INDEX surehop_outbox_sent_keys_age ON surehop_outbox_sent_keys (sent_at);
CREATE INDEX surehop_outbox_by_due_timer_id ON surehop_outbox (message_id, state)
    WHERE state = 'held' AND timer_key IS NOT NULL;
DELETE FROM "sqlite_sequence";
COMMIT;
