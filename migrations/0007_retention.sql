-- Expiries count in steady time: the system's, less the jumps that it has made while a daemon ran.
ALTER TABLE bridge ADD COLUMN clock_skew INTEGER NOT NULL DEFAULT 0;  -- steady time less the system's
ALTER TABLE sessions ADD COLUMN idle_since INTEGER NOT NULL DEFAULT 0;  -- last_used_at, in steady time
UPDATE sessions SET idle_since = last_used_at;
CREATE INDEX named_sessions_by_idleness ON sessions (idle_since) WHERE NOT is_implicit;
DROP INDEX sessions_by_use;
CREATE INDEX sessions_by_worker ON sessions (worker);

-- The CLIs' own sessions that no client named. Each is deleted once its session and its worker are gone.
CREATE TABLE transcripts (
    harness     TEXT NOT NULL,
    cli_session TEXT NOT NULL,
    worker      TEXT NOT NULL,
    session     INTEGER REFERENCES sessions ON DELETE SET NULL,
    PRIMARY KEY (harness, cli_session)
) STRICT, WITHOUT ROWID;
CREATE INDEX transcripts_by_session ON transcripts (session);
