-- What a run was asked, and where it ran. Both expire with its result.
ALTER TABLE runs ADD COLUMN cwd TEXT;
CREATE TABLE prompts (
    run    INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    prompt TEXT NOT NULL
) STRICT;

-- A deleted run is hidden. Its row stays until its id expires, so that a retry does not run it again.
ALTER TABLE runs ADD COLUMN is_deleted INTEGER NOT NULL DEFAULT 0;

-- Set once the run has been parked at a rate limit.
ALTER TABLE runs ADD COLUMN parking TEXT;

-- The scopes of tool that a person has allowed for the whole session.
ALTER TABLE sessions ADD COLUMN allowed TEXT NOT NULL DEFAULT '[]';

CREATE TABLE interactions (
    num          INTEGER PRIMARY KEY AUTOINCREMENT,
    id           TEXT NOT NULL,
    run          INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    ask          TEXT NOT NULL,
    created_at   INTEGER NOT NULL,
    expires_at   INTEGER,                    -- in steady time
    response     TEXT,
    responded_at INTEGER,
    is_closed    INTEGER NOT NULL DEFAULT 0, -- the worker has acted on the response, or no longer waits for one
    UNIQUE (run, id)
) STRICT;
CREATE INDEX pending_interactions ON interactions (num) WHERE response IS NULL;

-- What each harness's CLI last reported of its subscription.
CREATE TABLE quotas (
    harness TEXT PRIMARY KEY,
    quota   TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- A session that a person has open in its CLI. Its turns wait until the row is gone.
CREATE TABLE session_holds (
    id        TEXT PRIMARY KEY,              -- also names its directory
    session   INTEGER NOT NULL UNIQUE REFERENCES sessions ON DELETE CASCADE,
    opened_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
ALTER TABLE sessions ADD COLUMN trusted_at INTEGER; -- when a person last opened it in its present directory
ALTER TABLE session_messages ADD COLUMN by_hand_at INTEGER; -- set if it was said by hand: when the bridge took it over
