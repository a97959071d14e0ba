-- How surehop sets up its own connections, on MySQL and MariaDB.

-- name: set_up_session
-- READ COMMITTED takes no gap locks, so nothing that surehop does blocks an application's insert.
-- A row that a lenient writer gave a zero date must not fail each update that touches it.
SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET SESSION innodb_lock_wait_timeout = 1, lock_wait_timeout = 2,
    sql_mode = REGEXP_REPLACE(@@sql_mode, 'NO_ZERO_(IN_)?DATE|TRADITIONAL', '')

-- name: begin
START TRANSACTION
