-- Times are milliseconds since the Unix epoch. JSON columns hold the types of src/turn.

-- A conversation that a client named. One name on two harnesses is two conversations.
CREATE TABLE sessions (
    num          INTEGER PRIMARY KEY AUTOINCREMENT,
    name         TEXT NOT NULL,
    harness      TEXT NOT NULL,
    cli_session  TEXT,              -- the CLI's own id for it
    worker       TEXT NOT NULL,     -- the last one used, which may be gone
    workspace    TEXT NOT NULL,     -- its scratch directory, for when cwd is NULL
    cwd          TEXT,
    system       TEXT,
    system_seen  INTEGER NOT NULL,  -- whether a turn has carried `system` to the model
    model        TEXT NOT NULL,
    turns        INTEGER NOT NULL DEFAULT 0,
    created_at   INTEGER NOT NULL,
    last_used_at INTEGER NOT NULL,
    UNIQUE (name, harness)
) STRICT;
CREATE INDEX sessions_by_use ON sessions (last_used_at);
CREATE INDEX sessions_by_workspace ON sessions (workspace);

-- A session's latest messages, to rebuild it from if the CLI loses its own.
CREATE TABLE session_messages (
    num     INTEGER PRIMARY KEY,
    session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
    message TEXT NOT NULL
) STRICT;
CREATE INDEX session_messages_by_session ON session_messages (session);

CREATE TABLE runs (
    num                  INTEGER PRIMARY KEY AUTOINCREMENT,  -- the order of acceptance
    id                   TEXT NOT NULL UNIQUE,               -- the client's; free again once it expires
    key                  TEXT NOT NULL,                      -- ours; never used twice
    digest               TEXT NOT NULL,
    harness              TEXT NOT NULL,
    model                TEXT NOT NULL,                      -- as the client wrote it
    session_name         TEXT,
    cancel_on_disconnect INTEGER NOT NULL,
    started_at           INTEGER NOT NULL,
    cancel_requested_at  INTEGER,
    -- From dispatch on:
    worker               TEXT,
    workspace            TEXT,                               -- NULL again once the output is swept
    session              INTEGER,                            -- no longer in sessions, if that was deleted
    resumed              INTEGER,
    folded_seq           INTEGER NOT NULL DEFAULT 0,         -- events up to here cannot be replayed
    -- From the end on:
    status               TEXT NOT NULL DEFAULT 'running',
    outcome              TEXT,
    events               INTEGER,                            -- how many there were
    ended_at             INTEGER,
    replay_expires_at    INTEGER,
    identity_expires_at  INTEGER,
    output_swept         INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX runs_by_session ON runs (session_name) WHERE session_name IS NOT NULL;
CREATE INDEX runs_by_workspace ON runs (workspace) WHERE workspace IS NOT NULL;
CREATE INDEX runs_by_replay_expiry ON runs (replay_expires_at) WHERE NOT output_swept;
CREATE INDEX runs_by_identity_expiry ON runs (identity_expires_at) WHERE identity_expires_at IS NOT NULL;

-- What each unfinished run is to do. The row goes when the run ends.
CREATE TABLE requests (
    run     INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    request TEXT NOT NULL
) STRICT;

-- A row is the events of one commit, ending with number last_seq.
-- Up to runs.folded_seq, rows hold only the joined text of the events they stand for.
CREATE TABLE events (
    run      INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    last_seq INTEGER NOT NULL,
    events   TEXT NOT NULL,
    UNIQUE (run, last_seq)
) STRICT;
