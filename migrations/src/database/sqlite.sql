-- How surehop sets up its own connections, on SQLite.

-- name: begin
BEGIN IMMEDIATE
