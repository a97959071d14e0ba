-- How surehop sets up its own connections, on PostgreSQL.

-- name: is_own_session
-- Gives a row if the server has got these three from this client's start-up packet. A pooler starts
-- the server's sessions itself, and may hand this one to another client after each transaction.
SELECT FROM pg_settings
WHERE name IN ('client_encoding', 'DateStyle') AND source = 'client'
    OR name = 'TimeZone' AND reset_val = 'UTC' AND source IN ('client', 'session')
HAVING count(*) = 3

-- name: set_up
-- All that surehop's statements rely on, and that a server, a database or a role can set otherwise.
SELECT set_config(name, value, :is_local) FROM (VALUES
    ('default_transaction_isolation', 'read committed'),
    -- An outbox goes from empty to millions of rows faster than its statistics follow, so the planner
    -- is held to the indexes.
    ('enable_seqscan', 'off'),
    ('enable_bitmapscan', 'off'),
    ('enable_indexscan', 'on'),
    ('enable_nestloop', 'on'),
    ('enable_tidscan', 'on'),
    ('jit', 'off'),
    -- The server must end a wait itself, as it would not notice a client that gives up.
    ('lock_timeout', '1s'),
    ('statement_timeout', :timeout::text),
    ('transaction_timeout', '0'),
    ('idle_session_timeout', '0'),
    -- A message is acked, or the log is given up, once a commit has returned.
    ('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'local')),
    ('standard_conforming_strings', 'on'),
    ('quote_all_identifiers', 'off'),
    ('transform_null_equals', 'off'),
    ('array_nulls', 'on'),
    -- With SQL_ASCII, a byte that is not UTF-8 would fail each query that meets it, and name no row.
    ('client_encoding', CASE current_setting('server_encoding') WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END)
) AS wanted (name, value)
WHERE current_setting(name, true) IS NOT NULL

-- name: begin
-- The timeout frees the locks of a process that freezes inside the transaction.
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL idle_in_transaction_session_timeout = '5s'
