-- How surehop sets up its own connections, on PostgreSQL.

-- name: set_up_session
-- An outbox goes from empty to millions of rows faster than its statistics follow, so the planner is
-- held to the indexes. The server must end a wait for a lock itself, as it would not notice a client
-- that gives up.
SET default_transaction_isolation = 'read committed';
SET enable_seqscan = off;
SET enable_bitmapscan = off;
SET jit = off;
SET lock_timeout = '1s'

-- name: begin
-- It repeats the session's settings, which a pooler does not keep. The last one frees the locks of a
-- process that freezes inside the transaction.
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL enable_seqscan = off;
SET LOCAL enable_bitmapscan = off;
SET LOCAL jit = off;
SET LOCAL lock_timeout = '1s';
SET LOCAL idle_in_transaction_session_timeout = '5s'
