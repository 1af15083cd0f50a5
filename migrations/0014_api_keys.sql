-- The keys that apps call with. A row is never deleted, so its number never passes to another key.
CREATE TABLE api_keys (
    num           INTEGER PRIMARY KEY AUTOINCREMENT,
    name          TEXT NOT NULL,              -- a revoked key's name can be used again
    hash          BLOB NOT NULL UNIQUE,       -- SHA-256
    limits        TEXT NOT NULL,
    is_configured INTEGER NOT NULL,           -- whether it comes from the settings
    created_at    INTEGER NOT NULL,
    revoked_at    INTEGER,                    -- for good
    removed_at    INTEGER,                    -- from the settings, to which it may come back
    last_used_at  INTEGER,
    requests      INTEGER NOT NULL DEFAULT 0  -- on the day of last_used_at, in UTC
) STRICT;

-- Runs, sessions and totals get a column `api_key`, in which 0 is the owner. SQLite cannot change a table's UNIQUE
-- constraint, so each table is copied. Foreign keys are off during a migration, so dropping one deletes nothing else.
DROP VIEW usage_of_runs;

CREATE TABLE new_sessions (
    num               INTEGER PRIMARY KEY AUTOINCREMENT,
    name              TEXT NOT NULL,
    harness           TEXT NOT NULL,
    cli_session       TEXT,
    worker            TEXT NOT NULL,
    workspace         TEXT NOT NULL,
    cwd               TEXT,
    system            TEXT,
    system_seen       INTEGER NOT NULL,
    model             TEXT NOT NULL,
    turns             INTEGER NOT NULL DEFAULT 0,
    created_at        INTEGER NOT NULL,
    last_used_at      INTEGER NOT NULL,
    profile           TEXT,
    slot              INTEGER,
    is_implicit       INTEGER NOT NULL DEFAULT 0,
    tip               TEXT,
    idle_since        INTEGER NOT NULL DEFAULT 0,
    access            TEXT NOT NULL DEFAULT '{}',
    is_plain_chat     INTEGER NOT NULL DEFAULT 0,
    queued_options    TEXT,
    holds_more        INTEGER NOT NULL DEFAULT 0,
    has_called        INTEGER NOT NULL DEFAULT 0,
    instructions      TEXT,
    unanswered_prompt TEXT,
    api_key           INTEGER NOT NULL DEFAULT 0,
    UNIQUE (name, harness, api_key)
) STRICT;

CREATE TABLE new_runs (
    num                  INTEGER PRIMARY KEY AUTOINCREMENT,
    id                   TEXT NOT NULL,
    key                  TEXT NOT NULL,
    digest               TEXT NOT NULL,
    harness              TEXT NOT NULL,
    model                TEXT NOT NULL,
    session_name         TEXT,
    cancel_on_disconnect INTEGER NOT NULL,
    started_at           INTEGER NOT NULL,
    cancel_requested_at  INTEGER,
    worker               TEXT,
    workspace            TEXT,
    session              INTEGER,
    resumed              INTEGER,
    folded_seq           INTEGER NOT NULL DEFAULT 0,
    status               TEXT NOT NULL DEFAULT 'running',
    outcome              TEXT,
    events               INTEGER,
    ended_at             INTEGER,
    replay_expires_at    INTEGER,
    identity_expires_at  INTEGER,
    output_swept         INTEGER NOT NULL DEFAULT 0,
    slot                 INTEGER,
    route                TEXT NOT NULL DEFAULT '"cli"',
    implicit_session     TEXT,
    is_stored            INTEGER NOT NULL DEFAULT 1,
    result_expires_at    INTEGER,
    result_swept         INTEGER NOT NULL DEFAULT 0,
    mode                 TEXT,
    has_acted            INTEGER NOT NULL DEFAULT 0,
    spent                TEXT,
    api_key              INTEGER NOT NULL DEFAULT 0,
    UNIQUE (id, api_key)
) STRICT;

CREATE TABLE new_usage (
    day           TEXT NOT NULL,
    harness       TEXT NOT NULL,
    outcome       TEXT NOT NULL,
    runs          INTEGER NOT NULL,
    input_tokens  INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cost_usd      REAL NOT NULL,
    api_key       INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (day, harness, outcome, api_key)
) STRICT, WITHOUT ROWID;

-- A run may still have the number of a session that was deleted, so the counters are carried over too.
INSERT INTO sqlite_sequence SELECT 'new_' || name, seq FROM sqlite_sequence WHERE name IN ('sessions', 'runs');
INSERT INTO new_sessions SELECT *, 0 FROM sessions;
INSERT INTO new_runs SELECT *, 0 FROM runs;
INSERT INTO new_usage SELECT *, 0 FROM usage;
DROP TABLE sessions;
DROP TABLE runs;
DROP TABLE usage;
ALTER TABLE new_sessions RENAME TO sessions;
ALTER TABLE new_runs RENAME TO runs;
ALTER TABLE new_usage RENAME TO usage;

CREATE INDEX sessions_by_workspace ON sessions (workspace);
CREATE INDEX sessions_by_worker ON sessions (worker);
CREATE INDEX named_sessions_by_idleness ON sessions (idle_since) WHERE NOT is_implicit;
CREATE INDEX runs_by_session ON runs (session_name) WHERE session_name IS NOT NULL;
CREATE INDEX runs_by_implicit_session ON runs (implicit_session) WHERE implicit_session IS NOT NULL;
CREATE INDEX runs_by_workspace ON runs (workspace) WHERE workspace IS NOT NULL;
CREATE INDEX runs_by_replay_expiry ON runs (replay_expires_at) WHERE NOT output_swept;
CREATE INDEX runs_by_result_expiry ON runs (result_expires_at) WHERE NOT result_swept;
CREATE INDEX runs_by_identity_expiry ON runs (identity_expires_at) WHERE identity_expires_at IS NOT NULL;

-- Each run's usage. A CLI may report any count, so the values are capped to keep their sums from overflowing.
CREATE VIEW usage_of_runs AS
SELECT num, api_key, date(ended_at / 1000, 'unixepoch') AS day, harness, coalesce(outcome ->> '$.failed.kind', status) AS kind,
       CAST(min(coalesce(used ->> 'input_tokens', 0), 1e10) AS INTEGER) AS input_tokens,
       CAST(min(coalesce(used ->> 'cached_tokens', 0), 1e10) AS INTEGER) AS cached_tokens,
       CAST(min(coalesce(used ->> 'output_tokens', 0), 1e10) AS INTEGER) AS output_tokens,
       max(0, min(coalesce(used ->> 'cost_usd', 0), 1e10)) AS cost_usd
FROM (SELECT num, api_key, ended_at, harness, outcome, status, coalesce(outcome -> '$.done.usage', spent) AS used FROM runs)
WHERE ended_at IS NOT NULL;
