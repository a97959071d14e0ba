-- Records version 10, unless an earlier file was left out: files 3 to 9 record no version themselves.
-- This file can run twice.
--
-- The row -N says that the schema has reached version N. The row N says that a program must know
-- version N to work with it. A program that knows version 2 still can, so this file adds only -10.

DO $$
DECLARE
    left_out CONSTANT text := CASE
        WHEN to_regprocedure('surehop_outbox_shift(text, interval)') IS NULL THEN '0003_routines.sql'
        WHEN to_regclass('surehop_inbox_held') IS NULL THEN '0004_held.sql'
        WHEN to_regclass('surehop_outbox_schedules') IS NULL THEN '0005_later.sql'
        WHEN to_regclass('surehop_outbox_sent_keys') IS NULL THEN '0006_sent_keys.sql'
        WHEN to_regclass('surehop_outbox_backfills') IS NULL THEN '0007_backfills.sql'
        WHEN to_regclass('surehop_outbox_due_timer_id') IS NULL THEN '0008_timer_index.sql'
        WHEN NOT EXISTS (SELECT FROM pg_proc WHERE oid = to_regprocedure('surehop_outbox_cancel(text)')
                             AND prosrc LIKE '%made by surehop, version%') THEN '0009_routines.sql'
    END;
BEGIN
    IF left_out IS NOT NULL THEN
        RAISE 'first apply %', left_out;
    END IF;
    IF NOT (SELECT indisvalid FROM pg_index WHERE indexrelid = 'surehop_outbox_due_timer_id'::regclass) THEN
        RAISE '0008_timer_index.sql was cut off; first run REINDEX INDEX CONCURRENTLY surehop_outbox_due_timer_id';
    END IF;
    INSERT INTO surehop_outbox_schema VALUES (-10) ON CONFLICT DO NOTHING;
END $$;
