-- Sagas, schedules, and the record of timers with a scoped key. Times are microseconds since the
-- Unix epoch. This file can run twice, and records no version.

-- One row for each instance of a saga.
CREATE TABLE IF NOT EXISTS surehop_inbox_sagas (
    saga         VARBINARY(255) NOT NULL,
    saga_key     VARBINARY(255) NOT NULL,
    state        MEDIUMTEXT, -- JSON. NULL only inside the transaction that starts it.
    version      BIGINT NOT NULL, -- how many steps have saved it
    timer_key    VARCHAR(255) NOT NULL, -- of its timeouts; empty once it is completed
    started_at   BIGINT NOT NULL,
    changed_at   BIGINT NOT NULL,
    completed_at BIGINT,
    PRIMARY KEY (saga, saga_key),
    INDEX by_age (saga, completed_at)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- The scoped keys of the timers that the relay took in the last days.
CREATE TABLE IF NOT EXISTS surehop_outbox_fired (
    id        BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    timer_key VARBINARY(1020) NOT NULL,
    fired_at  BIGINT NOT NULL,
    INDEX by_key (timer_key),
    INDEX by_age (fired_at)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

CREATE TABLE IF NOT EXISTS surehop_outbox_schedules (
    id           BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    name         VARBINARY(200) NOT NULL UNIQUE,

    -- When: a cron expression in a zone, or an interval.
    cron         VARCHAR(255),
    zone         VARCHAR(255) NOT NULL DEFAULT 'UTC',
    every_ms     BIGINT,
    catch_up     BIGINT NOT NULL DEFAULT 1, -- how many of the missed occurrences are sent

    -- What: as in the outbox.
    exchange     VARCHAR(255) NOT NULL,
    routing_key  VARCHAR(255) NOT NULL,
    body         LONGBLOB NOT NULL,
    content_type VARCHAR(255),
    headers      MEDIUMTEXT,
    properties   MEDIUMTEXT,
    mandatory    BOOLEAN NOT NULL DEFAULT TRUE,
    ordering_key VARCHAR(255),

    -- Whoever changes a row adds one to its version, and brings look_at forward.
    paused       BOOLEAN NOT NULL DEFAULT FALSE,
    run_at       BIGINT, -- when an extra run was asked for
    version      BIGINT NOT NULL DEFAULT 0,
    look_at      BIGINT DEFAULT 0, -- when the relay next looks at it

    -- Kept by surehop.
    timing_hash  BIGINT,
    whole_hash   BIGINT,
    last_run     BIGINT,
    -- An interval counts from here.
    timed_since  BIGINT NOT NULL
                 DEFAULT (TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6))),
    -- Each occurrence up to here is enqueued or passed over.
    done_until   BIGINT NOT NULL
                 DEFAULT (TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6))),
    INDEX by_look (look_at)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
