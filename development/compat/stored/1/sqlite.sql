BEGIN TRANSACTION;
CREATE TABLE surehop_inbox (
    consumer    TEXT NOT NULL,
    message_key TEXT NOT NULL,
    handled_at  INTEGER NOT NULL,
    PRIMARY KEY (consumer, message_key)
);
INSERT INTO "surehop_inbox" VALUES('billing','handled',1798285819000000);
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
INSERT INTO "surehop_outbox" VALUES(2,'shop','late','parked','parked',NULL,NULL,NULL,1,'order-7',NULL,NULL,1798285809301000,'parked',1,'unroutable: no queue is bound to exchange "shop" for routing key "late"; bind one first',1960595052157644837,0);
INSERT INTO "surehop_outbox" VALUES(3,'shop','good','held','held',NULL,NULL,NULL,1,'order-7',NULL,NULL,1798285810374000,'held',0,NULL,1960595052157644837,1960595052157644837);
INSERT INTO "surehop_outbox" VALUES(4,'shop','full','deferred','deferred',NULL,NULL,NULL,1,NULL,NULL,NULL,1798285811709000,'deferred',0,'refused by the broker: a queue is full or unavailable',NULL,5869663653248734134);
INSERT INTO "surehop_outbox" VALUES(5,'shop','late','retrying','retrying',NULL,NULL,NULL,1,NULL,'2026-12-26 11:50:16.282',NULL,1798285814162000,'retrying',1,'unroutable: no queue is bound to exchange "shop" for routing key "late"; bind one first',NULL,0);
INSERT INTO "surehop_outbox" VALUES(6,'shop','good','due-timer','due-timer',NULL,NULL,NULL,1,NULL,'2026-01-01 00:00:00',NULL,1798285816906000,'pending',0,NULL,NULL,0);
INSERT INTO "surehop_outbox" VALUES(7,'shop','good','timer','timer',NULL,NULL,NULL,1,NULL,'2120-01-01 00:00:00','trial-7',1798285817844000,'pending',0,NULL,NULL,0);
INSERT INTO "surehop_outbox" VALUES(8,'shop','good',X'00FF0A','rich','application/octet-stream','{"small":{"$i16":-7},"tenant":"Zoë"}','{"correlation_id":"request-1"}',1,'é',NULL,NULL,1798285818994000,'pending',0,NULL,NULL,0);
CREATE TABLE surehop_outbox_lease (
    id         INTEGER PRIMARY KEY,
    token      INTEGER NOT NULL,
    holder     TEXT NOT NULL,
    expires_at INTEGER NOT NULL
);
INSERT INTO "surehop_outbox_lease" VALUES(1,2,'outbox-relay surehop_outbox (pid 18080 on worker)',1798285815868000);
CREATE TABLE surehop_outbox_schema (version INTEGER PRIMARY KEY);
INSERT INTO "surehop_outbox_schema" VALUES(1);
INSERT INTO "surehop_outbox_schema" VALUES(2);
CREATE TABLE surehop_outbox_sent (
    id          INTEGER PRIMARY KEY,
    message_id  TEXT NOT NULL,
    exchange    TEXT NOT NULL,
    routing_key TEXT NOT NULL,
    sent_at     INTEGER NOT NULL
);
INSERT INTO "surehop_outbox_sent" VALUES(1,'sent','shop','good',1798285812508000);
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
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('surehop_outbox',8);
COMMIT;
