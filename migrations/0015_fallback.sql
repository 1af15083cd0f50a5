-- For a run that was asked for by an alias: the targets that it has passed, and those that are left.
ALTER TABLE runs ADD COLUMN alias_route TEXT;

-- The number of the last run that added to the session's messages. Of an alias's sessions, the highest has the history.
ALTER TABLE sessions ADD COLUMN answered_run INTEGER NOT NULL DEFAULT 0;

-- The harnesses on which an alias has made the sessions of this name one conversation, as a JSON list.
ALTER TABLE sessions ADD COLUMN shared_with TEXT;
-- The same for a run's session, when the run was accepted.
ALTER TABLE runs ADD COLUMN shared_with TEXT;

-- The tools that came in a response's input, which later responses inherit.
ALTER TABLE responses ADD COLUMN tools BLOB REFERENCES response_items (key);
CREATE INDEX responses_by_tools ON responses (tools);

-- The limits that turns have met, if the CLI said when they end.
CREATE TABLE rate_limits (
    harness   TEXT NOT NULL,
    model     TEXT,
    resets_at INTEGER NOT NULL
) STRICT;
