-- Two more tables for held keys. Only consumers with `hold_key` use them. This file can run twice.

-- The broker remembers a queue's token too, so a consumer can tell that it has the right database.
CREATE TABLE IF NOT EXISTS surehop_inbox_held_queues (
    queue_hash bigint NOT NULL PRIMARY KEY,
    token      bigint NOT NULL
);

-- The body of a held message that is too large for one statement.
CREATE TABLE IF NOT EXISTS surehop_inbox_held_parts (
    queue_hash bigint NOT NULL,
    key_hash   bigint NOT NULL,
    copy_hash  bigint NOT NULL,
    number     bigint NOT NULL,
    held_at    bigint NOT NULL, -- microseconds since the Unix epoch
    bytes      bytea NOT NULL,
    PRIMARY KEY (queue_hash, key_hash, copy_hash, number)
);

INSERT INTO surehop_outbox_schema SELECT -11 FROM surehop_outbox_schema WHERE version = -10
ON CONFLICT DO NOTHING;
