-- How surehop sets up its own connections, on MySQL and MariaDB.

-- name: set_up
-- All that surehop's statements rely on, and that a server, `init_connect` or a URL can set otherwise.
-- READ COMMITTED takes no gap locks, so nothing that surehop does blocks an application's insert.
-- The mode allows zero dates, so that a row with one does not fail each update that touches it.
SET NAMES utf8mb4;
SET SESSION autocommit = 1, completion_type = 'NO_CHAIN', time_zone = '+00:00',
    sql_mode = 'STRICT_TRANS_TABLES,NO_ENGINE_SUBSTITUTION,PIPES_AS_CONCAT',
    sql_safe_updates = 0, sql_auto_is_null = 0, sql_big_selects = 1, unique_checks = 1,
    sql_select_limit = 18446744073709551615, default_storage_engine = 'InnoDB',
    innodb_lock_wait_timeout = 1, lock_wait_timeout = 2, wait_timeout = 28800
    /*!80000 , max_execution_time = 0 */ /*M! , max_statement_time = 0 */
    /*M!101108 , innodb_snapshot_isolation = 0 */;
COMMIT;
SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED

-- name: begin
START TRANSACTION
