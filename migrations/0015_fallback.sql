-- For a run that was asked for by an alias: the targets that it has passed, and those that are left.
ALTER TABLE runs ADD COLUMN alias_route TEXT;

-- The number of the last run that added to the session's messages. Of an alias's sessions, the highest has the history.
ALTER TABLE sessions ADD COLUMN answered_run INTEGER NOT NULL DEFAULT 0;

-- The limits that turns have met, if the CLI said when they end.
CREATE TABLE rate_limits (
    harness   TEXT NOT NULL,
    model     TEXT,
    resets_at INTEGER NOT NULL
) STRICT;
