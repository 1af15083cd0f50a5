-- The name of the session that the bridge keeps for a run that names none. It goes with its last run's output.
ALTER TABLE runs ADD COLUMN implicit_session TEXT;
CREATE INDEX runs_by_implicit_session ON runs (implicit_session) WHERE implicit_session IS NOT NULL;
ALTER TABLE sessions ADD COLUMN is_implicit INTEGER NOT NULL DEFAULT 0;
CREATE TRIGGER implicit_session_expires AFTER UPDATE OF output_swept ON runs WHEN OLD.implicit_session IS NOT NULL BEGIN
    DELETE FROM sessions WHERE name = OLD.implicit_session AND is_implicit
        AND NOT EXISTS (SELECT 1 FROM runs WHERE implicit_session = OLD.implicit_session AND NOT output_swept);
END;
CREATE TRIGGER implicit_session_is_orphaned AFTER DELETE ON runs WHEN OLD.implicit_session IS NOT NULL BEGIN
    DELETE FROM sessions WHERE name = OLD.implicit_session AND is_implicit
        AND NOT EXISTS (SELECT 1 FROM runs WHERE implicit_session = OLD.implicit_session AND NOT output_swept);
END;

-- A link is a hash of a conversation up to one of its answers. These are all that each implicit session has given.
CREATE TABLE session_links (
    link    TEXT NOT NULL,
    session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
    PRIMARY KEY (link, session)
) STRICT, WITHOUT ROWID;
CREATE INDEX session_links_by_session ON session_links (session);
-- The link that the session stands at. NULL once a request has taken it.
ALTER TABLE sessions ADD COLUMN tip TEXT;

-- What /v1/responses keeps of a request, for as long as its run's output.
CREATE TABLE responses (
    run      INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    settings TEXT NOT NULL,  -- the fields that a response repeats
    input    TEXT NOT NULL   -- its messages, those of the responses before it included
) STRICT;
