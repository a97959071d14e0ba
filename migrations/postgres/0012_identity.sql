-- What the inbox needs to tell a duplicate from another message with its id, and to keep a record for
-- the longest retention that is asked for. A schedule also says whether a worker's file has set it.
-- This file can run twice.

CREATE TABLE IF NOT EXISTS surehop_inbox_retentions (
    consumer    text NOT NULL,
    retention   bigint NOT NULL, -- microseconds
    asked_until bigint NOT NULL, -- microseconds since the Unix epoch
    PRIMARY KEY (consumer, retention)
);

-- `IF NOT EXISTS` would lock the inbox, which another outbox may have upgraded already.
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = 'surehop_inbox'::regclass AND attname = 'digest') THEN
        ALTER TABLE surehop_inbox ADD COLUMN digest text NOT NULL DEFAULT '';
    END IF;
END $$;

ALTER TABLE surehop_outbox_schedules ADD COLUMN IF NOT EXISTS from_file boolean NOT NULL DEFAULT false;

INSERT INTO surehop_outbox_schema SELECT -12 FROM surehop_outbox_schema WHERE version = -11
ON CONFLICT DO NOTHING;
