-- What the inbox needs to tell a duplicate from another message with its id, and to keep a record for
-- the longest retention that is asked for. A schedule also says whether a worker's file has set it.
-- This file can run twice.

CREATE TABLE IF NOT EXISTS surehop_inbox_retentions (
    consumer    VARBINARY(255) NOT NULL,
    retention   BIGINT NOT NULL, -- microseconds
    asked_until BIGINT NOT NULL, -- microseconds since the Unix epoch
    PRIMARY KEY (consumer, retention)
) ENGINE = InnoDB;

SET @add_column = IF(
    EXISTS (SELECT 1 FROM information_schema.columns
            WHERE table_schema = DATABASE() AND table_name = 'surehop_inbox' AND column_name = 'digest'),
    'DO 0',
    'ALTER TABLE surehop_inbox ADD COLUMN digest VARBINARY(64) NOT NULL DEFAULT '''', LOCK = NONE');
PREPARE add_column FROM @add_column;
EXECUTE add_column;
DEALLOCATE PREPARE add_column;

SET @add_column = IF(
    EXISTS (SELECT 1 FROM information_schema.columns
            WHERE table_schema = DATABASE() AND table_name = 'surehop_outbox_schedules' AND column_name = 'from_file'),
    'DO 0',
    'ALTER TABLE surehop_outbox_schedules ADD COLUMN from_file BOOLEAN NOT NULL DEFAULT FALSE, LOCK = NONE');
PREPARE add_column FROM @add_column;
EXECUTE add_column;
DEALLOCATE PREPARE add_column;

-- A timer that would fire at once by mistake is parked as it is written. Only its writer's session can
-- tell a time that has passed in UTC, and is yet to come on that session's clock.
ALTER TABLE surehop_outbox
    ALTER COLUMN state SET DEFAULT (IF(
        DAYOFMONTH(deliver_at) * MONTH(deliver_at) = 0
            OR deliver_at > NOW(6) AND deliver_at < UTC_TIMESTAMP(6) - INTERVAL 1 MINUTE,
        'parked', 'pending')),
    ALTER COLUMN last_error SET DEFAULT (CASE
        WHEN DAYOFMONTH(deliver_at) * MONTH(deliver_at) = 0
            THEN 'invalid deliver_at: it is no date; use NULL to send at once'
        WHEN deliver_at > NOW(6) AND deliver_at < UTC_TIMESTAMP(6) - INTERVAL 1 MINUTE
            THEN 'invalid deliver_at: it seems to be a local time; use UTC_TIMESTAMP(6) in place of NOW()'
        END);

INSERT IGNORE INTO surehop_outbox_schema SELECT -12 FROM surehop_outbox_schema WHERE version = -11;
