-- An interactive CLI that a socket client created. The row outlives a reap, so that it can be resumed.
CREATE TABLE terminals (
    key           TEXT PRIMARY KEY,  -- the session's name, then ":" and the channel if it has one
    channel_id    TEXT,
    team          TEXT,
    parser        TEXT NOT NULL,
    working_dir   TEXT,
    workspace     TEXT NOT NULL,     -- its scratch directory, for when working_dir is NULL
    cli_session   TEXT,
    version       TEXT,              -- the CLI's
    is_reaped     INTEGER NOT NULL,
    pane          TEXT,              -- the host's directory, until its end has been stored
    reported      INTEGER NOT NULL,  -- the last of the host's reports that this row and the events reflect
    state         TEXT NOT NULL,
    open_sends    TEXT NOT NULL,     -- those that have yet to get their end
    message_count INTEGER NOT NULL,
    last_error    TEXT,
    active_at     INTEGER NOT NULL
) STRICT;

-- Sends that wait in the daemon's memory, as the errors to tell if they are lost there.
CREATE TABLE waiting_sends (
    num    INTEGER PRIMARY KEY AUTOINCREMENT,
    notice TEXT NOT NULL
) STRICT;

CREATE TABLE terminal_events (
    seq    INTEGER PRIMARY KEY AUTOINCREMENT,
    at     INTEGER NOT NULL,
    turn   TEXT UNIQUE,              -- set on a turn's text, which takes the place of the last
    notice TEXT NOT NULL
) STRICT;

-- One row.
CREATE TABLE terminal_cursors (
    delivered INTEGER NOT NULL,      -- some client has been sent the events up to here
    swept     INTEGER NOT NULL       -- and up to here they are gone
) STRICT;
INSERT INTO terminal_cursors VALUES (0, 0);
