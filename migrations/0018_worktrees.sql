-- A row is made before its worktree, and deleted after it. It outlives its session while it holds unmerged work.
CREATE TABLE worktrees (
    name       TEXT PRIMARY KEY,           -- of its directory, and of git's record of it
    workspace  TEXT NOT NULL,
    api_key    INTEGER NOT NULL,
    session    TEXT,
    repository TEXT NOT NULL,
    git_dir    TEXT NOT NULL,
    branch     TEXT NOT NULL,
    base       TEXT NOT NULL,              -- the commit that the branch began at
    created_at INTEGER NOT NULL,
    is_ready   INTEGER NOT NULL DEFAULT 0, -- if not, it is half made or half removed, and its files are nobody's work
    kept       TEXT                        -- why it was not removed with its session
) STRICT, WITHOUT ROWID;
CREATE INDEX worktrees_by_workspace ON worktrees (workspace);

-- What a run changed, or why that is unknown. A run that changed nothing has no row.
CREATE TABLE diffs (
    run  INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    diff TEXT NOT NULL
) STRICT;
CREATE TRIGGER diff_expires_with_result AFTER UPDATE OF result_swept ON runs WHEN new.result_swept
BEGIN
    DELETE FROM diffs WHERE run = new.num;
END;
