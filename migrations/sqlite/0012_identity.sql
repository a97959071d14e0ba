-- What the inbox needs to tell a duplicate from another message with its id, and to keep a record for
-- the longest retention that is asked for. A schedule also says whether a worker's file has set it.
-- SQLite cannot add a column twice. For a second outbox in one file, leave out the inbox's `ALTER`.

CREATE TABLE IF NOT EXISTS surehop_inbox_retentions (
    consumer    TEXT NOT NULL,
    retention   INTEGER NOT NULL, -- microseconds
    asked_until INTEGER NOT NULL, -- microseconds since the Unix epoch
    PRIMARY KEY (consumer, retention)
);

ALTER TABLE surehop_inbox ADD COLUMN digest TEXT NOT NULL DEFAULT '';
ALTER TABLE surehop_outbox_schedules ADD COLUMN from_file INTEGER NOT NULL DEFAULT 0;

INSERT OR IGNORE INTO surehop_outbox_schema SELECT -12 FROM surehop_outbox_schema WHERE version = -11;
