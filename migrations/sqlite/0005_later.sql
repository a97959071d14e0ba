-- Sagas, schedules, and the record of timers with a scoped key. Times are microseconds since the
-- Unix epoch. This file can run twice, and records no version.

-- One row for each instance of a saga.
CREATE TABLE IF NOT EXISTS surehop_inbox_sagas (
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
CREATE INDEX IF NOT EXISTS surehop_inbox_sagas_age ON surehop_inbox_sagas (saga, completed_at);

-- The scoped keys of the timers that the relay took in the last days.
CREATE TABLE IF NOT EXISTS surehop_outbox_fired (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    timer_key TEXT NOT NULL,
    fired_at  INTEGER NOT NULL
);
CREATE INDEX IF NOT EXISTS surehop_outbox_fired_key ON surehop_outbox_fired (timer_key);
CREATE INDEX IF NOT EXISTS surehop_outbox_fired_age ON surehop_outbox_fired (fired_at);

CREATE TABLE IF NOT EXISTS surehop_outbox_schedules (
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
);
CREATE INDEX IF NOT EXISTS surehop_outbox_schedules_look ON surehop_outbox_schedules (look_at);
