-- Scratch directories that were there at a start-up with no row. They may belong to a database that was set aside.
CREATE TABLE stray_workspaces (
    name     TEXT PRIMARY KEY,
    found_at INTEGER NOT NULL  -- in steady time
) STRICT, WITHOUT ROWID;

-- In steady time, which must not go back when a machine boots with its clock behind.
ALTER TABLE bridge ADD COLUMN swept_at INTEGER NOT NULL DEFAULT 0;
